"""Tensors, operators, nodes and graphs: static shapes, channels last, one sample at a time.

Shapes have no batch axis. The arrays that operators compute on do: axis 0 of an activation counts samples, while a
constant is passed as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

Shape = tuple[int, ...]
Array = Any  # A NumPy array or a torch tensor.


class ShapeError(ValueError):
    """An operator cannot take the shapes that it was given."""


@dataclass(frozen=True)
class Quant:
    """real = scale * (integer - zero_point). Weights and biases may have one scale for each index of axis 0."""

    scales: tuple[float, ...]
    zero_point: int = 0

    @classmethod
    def of(cls, scales: Any, zero_point: int = 0) -> Quant:
        """Round the scales to float32, as every file format will."""
        return cls(tuple(np.asarray(scales, np.float32).ravel().tolist()), int(zero_point))

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only

    def _along_axis_0(self, rank: int) -> np.ndarray:
        return np.array(self.scales, np.float32).reshape((-1,) + (1,) * (rank - 1) if len(self.scales) > 1 else ())

    def quantize(self, real: Any, dtype: str = "int8") -> np.ndarray:
        """Round halves away from zero and saturate. NaN becomes the lowest integer."""
        with np.errstate(over="ignore"):
            steps = (np.asarray(real, np.float32) / self._along_axis_0(np.ndim(real))).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point
        return np.fmin(np.fmax(rounded, np.iinfo(dtype).min), np.iinfo(dtype).max).astype(dtype)

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.int64) - self.zero_point).astype(np.float32) * self._along_axis_0(integers.ndim)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An activation, or a constant if it has data. Tensors compare and hash by identity."""

    name: str
    shape: Shape
    dtype: str = "float32"
    quant: Quant | None = None
    data: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def values(self) -> np.ndarray:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def q(self) -> Quant:
        """The parameters of a tensor that is known to be quantized."""
        assert self.quant is not None, f"{self.name} is not quantized"
        return self.quant


def constant(name: str, data: Any, quant: Quant | None = None) -> Tensor:
    """A constant tensor. Floats become float32; integers keep their type."""
    array = np.asarray(data)
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")
    return Tensor(name, array.shape, array.dtype.name, quant, array)


class Scaling(Enum):
    """What an operator's int8 form asks of its output's quantization."""

    FREE = auto()  # Any scale and zero point.
    SAME = auto()  # Those of its inputs, which must agree.
    FIXED = auto()  # `Op.fixed_quant`.
    WIDE = auto()  # None: it reads int8, and writes float32.
    FLOAT = auto()  # It has no int8 form.


@dataclass(frozen=True)
class Op:
    """An operator's meaning. Fields are its attributes; weights are constant inputs of the node."""

    aliases_input: ClassVar[bool] = False  # The output is the input's bytes, so it needs no code and no memory.

    @property
    def scaling(self) -> Scaling:
        return Scaling.FLOAT

    @property
    def fixed_quant(self) -> Quant:
        raise NotImplementedError

    @property
    def title(self) -> str:
        return type(self).__name__

    def shape(self, *inputs: Any) -> Shape:
        """The output's shape, given the input tensors. Raises ShapeError."""
        raise NotImplementedError

    def dtype(self, *inputs: Tensor) -> str:
        """The type of an output that is not quantized."""
        return "float32"

    def forward(self, *inputs: Any) -> Array:
        """The float form. Written against the array API, it runs on NumPy arrays and trains on torch tensors."""
        raise NotImplementedError

    def integer(self, node: Node, *inputs: Any) -> np.ndarray:
        """The form for a node that reads or writes quantized tensors. By default, values only move."""
        return self.forward(*inputs)

    def macs(self, node: Node) -> int:
        """Multiply-accumulates for one sample."""
        return 0

    def noise(self, node: Node) -> float:
        """The absolute error that float32 rounding may leave, where large terms cancel to a small output."""
        return 0.0


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # The source model's name for the layer: user text, and not always unique.
    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor

    @property
    def activations(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if not tensor.is_constant)

    @property
    def is_quantized(self) -> bool:
        return any(tensor.quant for tensor in (*self.activations, self.output))

    def run(self, *activations: np.ndarray) -> np.ndarray:
        """Compute a batch of outputs from a batch of each input that is not constant."""
        given = iter(activations)
        inputs = [tensor.values if tensor.is_constant else next(given) for tensor in self.inputs]
        with np.errstate(all="ignore"):
            result = self.op.integer(self, *inputs) if self.is_quantized else self.op.forward(*inputs)
        return np.asarray(result).astype(self.output.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. Input and output are float32, in the source model's order and units."""

    input: Tensor
    nodes: tuple[Node, ...]
    output: Tensor

    @cached_property
    def producer(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                consumers[tensor].append(node)
        return consumers

    @property
    def is_quantized(self) -> bool:
        return any(node.is_quantized for node in self.nodes)

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node) for node in self.nodes)
