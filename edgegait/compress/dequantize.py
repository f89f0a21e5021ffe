"""The float graph that a quantized one stands for, so that it can be pruned and trained."""

import numpy as np

from edgegait.ir import Builder, Graph, Node, Tensor, constant, rewrite, verify
from edgegait.ops.arithmetic import Add, Multiply
from edgegait.ops.conversion import Conversion, Encode, Reinterpret, Requantize


def to_float(graph: Graph) -> Graph:
    def rule(builder: Builder, node: Node, original: Node) -> Tensor:
        x, *_ = inputs = [constant(t.name, real(t)) if t.is_constant else t for t in node.inputs]
        if isinstance(node.op, Encode):
            gain, offset = inputs[1:]
        elif isinstance(node.op, Reinterpret):
            old, new = original.inputs[0].q, original.output.q
            gain = constant("gain", new.scale / old.scale)
            offset = constant("offset", new.scale * (old.zero_point - new.zero_point))
        elif isinstance(node.op, Conversion | Requantize):
            return x
        else:
            return builder.add(node.op, *inputs, name=node.name, output_name=node.output.name)
        return builder.add(Add(), builder.add(Multiply(), x, gain, name=node.name), offset, name=node.name)

    return verify(rewrite(graph, rule))


def real(tensor: Tensor) -> np.ndarray:
    """What a constant's values stand for."""
    return tensor.q.dequantize(tensor.values) if tensor.quant else tensor.values
