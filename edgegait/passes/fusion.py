"""Merging clamps and padding into the layers that can do them for free."""

from dataclasses import replace

import numpy as np

from edgegait.ir import Graph, Node, Tensor, constant
from edgegait.ops.activations import Clamp
from edgegait.ops.arithmetic import Add, Multiply
from edgegait.ops.common import RELU, UNBOUNDED
from edgegait.ops.linear import Conv, Linear
from edgegait.ops.movement import Pad
from edgegait.ops.pooling import MaxPool
from edgegait.passes.peephole import Peephole, apply, is_affine

_FUSED_BOUNDS = (RELU, (0.0, 6.0), (-1.0, 1.0))  # Those that TFLite can fuse too.


def fuse(graph: Graph) -> Graph:
    return apply(graph, _clamp_into_layer, _padding_into_convolution)


def merge_scale_and_shift(graph: Graph) -> Graph:
    """A batch norm that no weights could absorb becomes a depthwise 1x1 convolution.

    That takes one pass instead of two, and in int8 gives each channel its own scale and a 32-bit offset.
    """
    return apply(graph, _depthwise)


def _depthwise(peephole: Peephole, node: Node) -> Tensor | None:
    scale = peephole.feeder(node.inputs[0], Multiply)
    if type(node.op) is not Add or not scale or not is_affine(scale) or scale.output.name in peephole.scaled_inputs:
        return None
    (x, gain), offset, rank = scale.inputs, node.inputs[1], len(node.output.shape) - 1
    if rank not in (1, 2) or not offset.is_constant or not gain.shape == offset.shape == x.shape[-1:]:
        return None
    op = Conv((1,) * rank, (1,) * rank, ((0, 0),) * rank, gain.size, bounds=node.op.bounds)
    return peephole.merge(scale, node, op, x, constant(gain.name, gain.values.reshape(-1, *(1,) * rank, 1)), offset)


def _clamp_into_layer(peephole: Peephole, node: Node) -> Tensor | None:
    if not isinstance(node.op, Clamp) or node.inputs[0].quant != node.output.quant:
        return None
    pool = peephole.feeder(node.inputs[0], MaxPool)  # The two commute.
    layer = peephole.feeder((pool or node).inputs[0])
    if not layer or not isinstance(layer.op, Linear | Add | Multiply):
        return None
    (low, high), (old_low, old_high) = node.op.bounds, layer.op.bounds
    bounds = (max(low, old_low), min(high, old_high))
    if bounds not in _FUSED_BOUNDS or (layer.op.bounds != UNBOUNDED and low > old_high):
        return None
    op = replace(layer.op, bounds=bounds)
    if pool:
        return peephole.merge(pool, node, pool.op, peephole.add(layer, op, *layer.inputs))
    return peephole.merge(layer, node, op, *layer.inputs)


def _padding_into_convolution(peephole: Peephole, node: Node) -> Tensor | None:
    x, *parameters = node.inputs
    padding = peephole.producer(x)
    if not isinstance(node.op, Conv) or not padding or not isinstance(padding.op, Pad):
        return None
    if padding.op.value != 0 or any(padding.op.pads[-1]):
        return None
    pads = tuple(map(tuple, np.add(node.op.pads, padding.op.pads[:-1]).tolist()))
    return peephole.builder.like(node, *padding.inputs, *parameters, op=replace(node.op, pads=pads))
