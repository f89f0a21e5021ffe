"""Recognising one operator that an exporter wrote as many, so that it is rounded to int8 once."""

import math

import numpy as np

from edgegait.ir import Graph, Node, Op, Tensor, constant
from edgegait.ops import activations
from edgegait.ops.activations import Clamp, Pointwise, Sqrt
from edgegait.ops.arithmetic import Add, Binary, Divide, Multiply, Subtract
from edgegait.ops.movement import Reshape
from edgegait.ops.normalization import LayerNorm, UnitLength
from edgegait.ops.pooling import Reduce
from edgegait.passes.peephole import Peephole, apply, is_affine

_TAIL = np.geomspace(8, 1e9, 20)
_PROBE = np.concatenate([-_TAIL, np.linspace(-8, 8, 321), _TAIL])
_KNOWN = (
    activations.Swish(),
    activations.HardSwish(),
    activations.HardSigmoid(),
    activations.HardSigmoid(0.2),
    activations.Gelu(approximate=True),
    activations.Gelu(),
)
_ROOTS_KEPT = 12  # The longest spelling of GELU has nine steps.


def recognise(graph: Graph) -> Graph:
    return apply(graph, _Curves().rule, _unit_length, _layer_norm)


class _Curves:
    """Activations have too many spellings to list, so a chain of steps on single values is known by its curve."""

    def __init__(self) -> None:
        self.curves: dict[str, dict[Tensor, np.ndarray]] = {}  # For each tensor, as a function of each earlier one.

    def _of(self, tensor: Tensor) -> dict[Tensor, np.ndarray]:
        return {tensor: _PROBE} | self.curves.get(tensor.name, {})

    def rule(self, peephole: Peephole, node: Node) -> Tensor | None:
        is_simple = all(t.size == 1 if t.is_constant else t.shape == node.output.shape for t in node.inputs)
        if node.is_quantized or not is_simple or not isinstance(node.op, Pointwise | Binary):
            return None
        known = {tensor: self._of(tensor) for tensor in node.activations}
        roots = [root for root in known[node.activations[0]] if root in known[node.activations[-1]]][:_ROOTS_KEPT]
        curves = self.curves[node.output.name] = {}
        for root in roots:
            with np.errstate(all="ignore"):
                curves[root] = node.op.forward(*(known[t][root] if t in known else t.values for t in node.inputs))
            if node.inputs != (root,) and (op := _with_curve(curves[root])):
                return peephole.builder.like(node, root, op=op)
        return None


def _with_curve(curve: np.ndarray) -> Op | None:
    if not np.abs(curve[: len(_TAIL)]).max() < 0.01:  # Each known curve fades to zero on the left.
        return None
    return next((op for op in _KNOWN if np.allclose(curve, op.forward(_PROBE), rtol=1e-6, atol=1e-6)), None)


def _step(peephole: Peephole, x: Tensor, kind: type[Op]) -> Node | None:
    """The node of this kind that gives `x`, but for reshapes."""
    return peephole.producer(_unshaped(peephole, x), kind)


def _reduced(peephole: Peephole, statistic: Tensor, kind: str, channels: int) -> Tensor | None:
    """The tensor whose rows of `channels` values were each reduced to give `statistic`."""
    node = _step(peephole, statistic, Reduce)
    if not node or not isinstance(node.op, Reduce) or node.op.kind != kind:
        return None
    (x,) = node.inputs
    is_by_rows = math.prod(x.shape[node.op.axes[0] :]) == channels == x.size // statistic.size
    return _unshaped(peephole, x) if is_by_rows else None


def _unshaped(peephole: Peephole, x: Tensor) -> Tensor:
    while reshape := peephole.producer(x, Reshape):
        x = reshape.inputs[0]
    return x


def _is_square(peephole: Peephole, square: Tensor | None, x: Tensor) -> bool:
    node = peephole.producer(square) if square else None
    factors = {_unshaped(peephole, factor) for factor in node.inputs} if node and node.op == Multiply() else None
    return factors == {_unshaped(peephole, x)}


def _has_row_divisor(node: Node) -> bool:
    shape = node.output.shape
    return node.op == Divide() and [t.shape for t in node.activations] == [shape, (*shape[:-1], 1)]


def _unit_length(peephole: Peephole, node: Node) -> Tensor | None:
    """x / max(sqrt(sum(x * x)), epsilon)"""
    if not _has_row_divisor(node):
        return None
    x, length = node.inputs
    epsilon = 0.0
    if (floor := _step(peephole, length, Clamp)) and isinstance(floor.op, Clamp) and floor.op.bounds[1] == math.inf:
        length, epsilon = floor.inputs[0], floor.op.bounds[0]
    root = _step(peephole, length, Sqrt)
    if not root or not _is_square(peephole, _reduced(peephole, root.inputs[0], "sum", x.shape[-1]), x):
        return None
    return peephole.builder.like(node, x, op=UnitLength(epsilon))


def _layer_norm(peephole: Peephole, node: Node) -> Tensor | None:
    """d / sqrt(mean(d * d) + epsilon), with d = x - mean(x). Folding then supplies the gain and the offset."""
    if not _has_row_divisor(node):
        return None
    (centred, deviation), channels = node.inputs, node.output.shape[-1]
    root, centring = _step(peephole, deviation, Sqrt), peephole.producer(centred)
    shift = root and _step(peephole, root.inputs[0], Add)
    if not (shift and is_affine(shift) and shift.inputs[1].size == 1 and centring and centring.op == Subtract()):
        return None
    x, mean = centring.inputs
    if mean.shape != deviation.shape or _reduced(peephole, mean, "mean", channels) is not _unshaped(peephole, x):
        return None
    if not _is_square(peephole, _reduced(peephole, shift.inputs[0], "mean", channels), centred):
        return None
    gain, offset = (constant(f"{node.name}.{value}", np.full(channels, value)) for value in (1.0, 0.0))
    return peephole.builder.like(node, x, gain, offset, op=LayerNorm(shift.inputs[1].values.item()))
