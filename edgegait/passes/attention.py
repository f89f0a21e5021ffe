"""Recognising attention and circular correlation among the steps that exporters write them as.

This runs on the graph as it was imported, before other passes move those steps apart.
"""

import numpy as np

from edgegait.ir import Graph, Node, Tensor, constant
from edgegait.ops.arithmetic import Add, Divide, Multiply
from edgegait.ops.attention import HIDDEN, MASKING, Attention, CircularCorrelation, MatMul
from edgegait.ops.common import UNBOUNDED
from edgegait.ops.movement import Reshape, Select, Transpose
from edgegait.ops.normalization import Softmax
from edgegait.ops.pooling import Reduce
from edgegait.passes.peephole import Peephole, apply


def fuse_attention(graph: Graph) -> Graph:
    return graph if graph.is_quantized else apply(graph, _finite_mask, _attention, _correlation)


def _finite_mask(peephole: Peephole, node: Node) -> Tensor | None:
    """C has no constant for infinity."""
    if type(node.op) is not Add or not any(t.is_constant and np.isneginf(t.values).any() for t in node.inputs):
        return None
    inputs = (constant(t.name, t.values.clip(HIDDEN)) if t.is_constant else t for t in node.inputs)
    return peephole.builder.like(node, *inputs)


def _with_constant(peephole: Peephole, x: Tensor, *kinds: type) -> Node | None:
    """The node that gives x by applying a constant to an activation of the same shape."""
    node = peephole.feeder(x)
    if not node or type(node.op) not in kinds or getattr(node.op, "bounds", None) != UNBOUNDED:
        return None
    is_applied = len(node.activations) == 1 and (node.inputs[1].is_constant or not isinstance(node.op, Divide))
    return node if is_applied and node.activations[0].shape == x.shape else None


def _values(node: Node) -> np.ndarray:
    return next(tensor.values for tensor in node.inputs if tensor.is_constant)


def _unscaled(peephole: Peephole, x: Tensor) -> tuple[Tensor, float]:
    """x without the positive factors that were last applied to it, and their product."""
    if move := peephole.feeder(x, Reshape | Transpose):
        source, factor = _unscaled(peephole, move.inputs[0])
        return (x if source is move.inputs[0] else peephole.add(move, move.op, source)), factor
    node = _with_constant(peephole, x, Multiply, Divide)
    if not node or _values(node).size > 1 or not 0 < (value := _values(node).item()) < np.inf:
        return x, 1.0
    source, factor = _unscaled(peephole, node.activations[0])
    return source, factor / value if isinstance(node.op, Divide) else factor * value


def _unmasked(peephole: Peephole, scores: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The scores before a mask was added, and that mask, if it is the same for all heads and leaves each row a key."""
    if node := _with_constant(peephole, scores, Add):
        offsets = np.broadcast_to(_values(node), scores.shape).reshape(-1, *scores.shape[-2:])
        seen = offsets[0] == 0
        if np.where(seen, offsets == 0, offsets <= MASKING).all() and seen.any(1).all():
            return node.activations[0], [] if seen.all() else [constant(f"{scores.name}.mask", seen.astype(np.uint8))]
    return scores, []


def _attention(peephole: Peephole, node: Node) -> Tensor | None:
    softmax = peephole.feeder(node.inputs[0], Softmax) if isinstance(node.op, MatMul) else None
    if not softmax or not isinstance(softmax.op, Softmax) or softmax.op.beta <= 0:
        return None
    scores, mask = _unmasked(peephole, softmax.inputs[0])
    scores, scale = _unscaled(peephole, scores)
    if not (pairs := peephole.feeder(scores, MatMul)):
        return None
    (queries, query_scale), (keys, key_scale) = (_unscaled(peephole, x) for x in pairs.inputs)
    op = Attention(softmax.op.beta * scale * query_scale * key_scale)
    return peephole.merge(softmax, node, op, queries, keys, node.inputs[1], *mask)


def _correlation(peephole: Peephole, node: Node) -> Tensor | None:
    """The sums of the wrapped diagonals of a product."""
    if node.op != Reduce("sum", (len(node.output.shape),)) or not node.output.shape:
        return None
    steps, shape = [node], node.inputs[0].shape
    for kind in Reshape, Select, Reshape, MatMul:
        if not (step := peephole.feeder(steps[-1].inputs[0], kind)):
            return None
        steps.append(step)
    _, _, select, _, pairs = steps
    if pairs.output.shape != shape or shape[-1] != shape[-2] or select.inputs[0].shape != (*shape[:-2], shape[-1] ** 2):
        return None
    diagonals = Select(len(shape) - 2, tuple(CircularCorrelation.diagonals(shape[-1]).ravel().tolist()))
    return peephole.merge(node, node, CircularCorrelation(), *pairs.inputs) if select.op == diagonals else None
