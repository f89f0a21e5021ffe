"""Files that were exported with a fixed batch of several samples, whose constants must be cut down to one."""

import math
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
import onnx

from edgegait.frontends.onnx import constants
from edgegait.ir import Shape, Tensor

_BROADCASTING = ("Add", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Where")


class FixedBatch:
    def __init__(self, proto: onnx.ModelProto, size: int) -> None:
        self.size, self.shapes = size, constants.all_shapes(proto) if size > 1 else {}

    def for_one_sample(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        name, x = next(pair for pair in zip(node.input, inputs, strict=True) if isinstance(pair[1], Tensor))
        before, after = self.shapes.get(name), self.shapes.get(node.output[0])
        if not before or not after or before == x.shape:
            return inputs
        axis = next(axis for axis in range(-len(before), 0) if before[axis] != x.shape[axis])
        if node.op_type == "Reshape":
            return [x, np.array(self._reshaped(before, after, axis))]
        if node.op_type == "Squeeze" and len(inputs) == 1 and not node.attribute:
            return [x, [at for at, size in enumerate(before) if size == 1]]
        if node.op_type == "Expand":
            return [x, np.array([*after[:axis], x.shape[axis], *after[axis:][1:]])]

        def cut(value: Any) -> Any:
            has_batch = isinstance(value, np.ndarray) and value.ndim >= -axis and value.shape[axis] == before[axis]
            return value.take(range(x.shape[axis]), axis) if has_batch else value

        return list(map(cut, inputs)) if node.op_type in _BROADCASTING else inputs

    def _reshaped(self, before: Shape, after: Shape, axis: int) -> Shape:
        ends = enumerate(accumulate(after, mul))
        holders = [at for at, end in ends if end > math.prod(before[:axis]) and after[at] % self.size == 0]
        if before[axis] > self.size:  # The batch was merged with another axis, perhaps as the inner one.
            holders.sort(key=lambda at: after[at] != self.size)
        return tuple(size // self.size if at == holders[0] else size for at, size in enumerate(after))
