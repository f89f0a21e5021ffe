"""Lowerings of a gait embedding's operators."""

from functools import partial

import numpy as np

from edgegait.backends.onnx.symbolic import Value, lowering
from edgegait.ir import Node
from edgegait.ops.gait import GravityFrame, Rms


@lowering(GravityFrame)
def _gravity_frame(op: GravityFrame, node: Node, x: Value) -> Value:
    axes = [x.op("Gather", [axis], axis=2) for axis in range(node.inputs[0].width)]
    first, *others = op.of_axes(axes, partial(Value.reduce, kind="mean", axis=1, keepdims=True), np.sqrt)
    return first.op("Concat", *others, axis=2)


@lowering(Rms)
def _rms(op: Rms, node: Node, x: Value) -> Value:
    return (x * x).reduce("mean", 1).op("Sqrt")
