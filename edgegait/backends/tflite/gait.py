"""Lowerings of a gait embedding's operators, from ones that every TFLite Micro has."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partialmethod

from ai_edge_litert import schema_py_generated as schema

from edgegait.backends.tflite.arithmetic import combined
from edgegait.backends.tflite.flat import Value, lowering
from edgegait.backends.tflite.movement import concatenated, sliced
from edgegait.ir import Node
from edgegait.ops.gait import GravityFrame, Rms


@dataclass(frozen=True)
class _Series:
    """A tensor of [1, time, channel], with Python's operators."""

    value: Value

    def _combined(self, kind: str, other: _Series | float) -> _Series:
        return _Series(combined(kind, self.value, other.value if isinstance(other, _Series) else other))

    __add__, __sub__ = partialmethod(_combined, "ADD"), partialmethod(_combined, "SUB")
    __mul__, __truediv__ = partialmethod(_combined, "MUL"), partialmethod(_combined, "DIV")

    def mean(self) -> _Series:
        x, options = self.value, schema.ReducerOptionsT(keepDims=True)
        return _Series(x.apply("MEAN", x.file.integers([1]), shape=(1, 1, x.shape[2]), options=options))

    def sqrt(self) -> _Series:
        return _Series(self.value.apply("SQRT"))


@lowering(GravityFrame)
def _gravity_frame(op: GravityFrame, node: Node, x: Value) -> Value:
    x = x.reshaped((1, *node.inputs[0].shape))
    axes = [_Series(sliced(x, {2: range(axis, axis + 1)})) for axis in range(x.shape[2])]
    return concatenated([each.value for each in op.of_axes(axes, _Series.mean, _Series.sqrt)], 2)


@lowering(Rms)
def _rms(op: Rms, node: Node, x: Value) -> Value:
    series = _Series(x.reshaped((1, *node.inputs[0].shape)))
    return (series * series).mean().sqrt().value
