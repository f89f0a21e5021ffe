"""Folding constant scales, shifts and permutations into the weights beside them."""

import numpy as np

from edgegait.ir import Graph, Node, Tensor, constant
from edgegait.ops.activations import Pointwise
from edgegait.ops.arithmetic import Multiply
from edgegait.ops.common import RELU, UNBOUNDED
from edgegait.ops.linear import Conv, Dense, Linear
from edgegait.ops.movement import Concat, Reshape, Transpose
from edgegait.ops.normalization import LayerNorm
from edgegait.ops.pooling import AveragePool, Pool, Reduce
from edgegait.ops.recurrent import Recurrent
from edgegait.passes.peephole import Peephole, apply, is_affine

_REACH_NODES = 4  # How far back a dense layer looks for a transpose.


def fold(graph: Graph) -> Graph:
    return apply(graph, _into_earlier_layer, _past_pooling, _into_later_layer, _permutation_into_weights)


def _per_channel(values: np.ndarray, shape: tuple[int, ...], channels: int) -> np.ndarray | None:
    """The one value that each channel has, once a tensor of this shape is cut into rows of `channels`."""
    rows = np.broadcast_to(values, shape).reshape(-1, channels)
    return rows[0].astype(np.float64) if np.all(rows == rows[0]) else None


def _like(tensor: Tensor, values: np.ndarray) -> Tensor:
    return constant(tensor.name, values, tensor.quant)


def _into_earlier_layer(peephole: Peephole, node: Node) -> Tensor | None:
    if not is_affine(node) or not (layer := peephole.feeder(node.inputs[0])) or layer.is_quantized:
        return None
    is_scale, values = isinstance(node.op, Multiply), node.inputs[1].values
    if is_affine(layer) and layer.op == node.op:
        x, first = layer.inputs
        return peephole.merge(layer, node, node.op, x, _like(first, node.op.forward(first.values, values)))
    if not isinstance(layer.op, Linear | LayerNorm):
        return None
    bounds = layer.op.bounds if isinstance(layer.op, Linear) else UNBOUNDED
    commutes = bounds == UNBOUNDED or (bounds == RELU and is_scale and np.all(values >= 0))
    if not commutes or (factors := _per_channel(values, node.output.shape, node.output.shape[-1])) is None:
        return None
    x, weights, bias = layer.inputs
    if is_scale:
        weights = _like(weights, (weights.values.T * factors).T)
    return peephole.merge(layer, node, layer.op, x, weights, _like(bias, node.op.forward(bias.values, factors)))


def _affine_feeder(peephole: Peephole, x: Tensor) -> Node | None:
    step = None if x.name in peephole.scaled_inputs else peephole.feeder(x)
    return step if step and is_affine(step) else None


def _past_pooling(peephole: Peephole, node: Node) -> Tensor | None:
    """After pooling, a scale or shift costs less, and may reach a layer that absorbs it."""
    op, (x, *_) = node.op, node.inputs
    keeps_channels = isinstance(op, Pool) or (
        isinstance(op, Reduce) and op.kind != "sum" and len(x.shape) - 1 not in op.axes
    )
    if not keeps_channels or not (step := _affine_feeder(peephole, x)):
        return None
    source, given = step.inputs
    is_linear = isinstance(op, AveragePool) or (isinstance(op, Reduce) and op.kind == "mean")
    if len(given.shape) > 1 or (isinstance(step.op, Multiply) and not is_linear and np.any(given.values < 0)):
        return None
    return peephole.merge(step, node, step.op, peephole.add(node, op, source), given)


def _into_later_layer(peephole: Peephole, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, Linear | Recurrent) or node.is_quantized:
        return None
    x, weights, *others = node.inputs
    flatten = peephole.feeder(x, Reshape)
    source = flatten.inputs[0] if flatten else x
    bias_at, groups = int(isinstance(op, Recurrent)), op.groups if isinstance(op, Conv) else 1
    while step := _affine_feeder(peephole, source):
        factors = _per_channel(step.inputs[1].values, source.shape, x.shape[-1])
        is_scale = isinstance(step.op, Multiply)
        if factors is None or (not is_scale and isinstance(op, Conv) and np.any(op.pads)):
            break  # Padding is not shifted.
        products = weights.values.reshape(groups, -1, weights.shape[-1]) * factors.reshape(groups, 1, -1)
        if is_scale:
            weights = _like(weights, products.reshape(weights.shape))
        else:
            bias = others[bias_at]
            others[bias_at] = _like(bias, bias.values + products.reshape(bias.size, -1).sum(1))
        source = step.inputs[0]
    if (weights, *others) == node.inputs[1:]:
        return None
    return peephole.builder.like(node, peephole.reshape(node, source, x.shape), weights, *others)


def _unpermuted(peephole: Peephole, x: Tensor, reach: int = _REACH_NODES) -> tuple[Tensor, np.ndarray]:
    """The same channels without a transpose, and the place that each has there."""
    channels, flatten = x.shape[-1], peephole.producer(x, Reshape)
    if transpose := peephole.producer(flatten.inputs[0] if flatten else x, Transpose):
        (source,) = transpose.inputs
        rows = transpose.op.forward(np.arange(source.size).reshape(1, *source.shape)).reshape(-1, channels)
        if np.all(rows == rows[0] + np.arange(0, source.size, channels)[:, None]):
            return peephole.reshape(transpose, source, x.shape), rows[0]
    node = peephole.feeder(x)
    if reach and node and (isinstance(node.op, Pointwise) or node.op == Concat(len(x.shape) - 1)):
        parts, places = zip(*(_unpermuted(peephole, part, reach - 1) for part in node.inputs), strict=True)
        if parts != node.inputs:
            starts = np.cumsum([0, *map(len, places[:-1])])
            return peephole.add(node, node.op, *parts), np.concatenate(list(map(np.add, starts, places)))
    return x, np.arange(channels)


def _permutation_into_weights(peephole: Peephole, node: Node) -> Tensor | None:
    """Flattening a channels-first tensor only reorders the columns of the next layer's weights."""
    if not isinstance(node.op, Dense | Recurrent):
        return None
    x, weights, *others = node.inputs
    source, places = _unpermuted(peephole, x)
    if source is x:
        return None
    return peephole.builder.like(node, source, _like(weights, weights.values[:, np.argsort(places)]), *others)
