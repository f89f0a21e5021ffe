"""Lowerings of layers with weights or windows. ONNX puts channels first, and its runtimes cancel the transposes."""

from typing import Any

import numpy as np

from edgegait.backends.onnx.symbolic import Value, lowering
from edgegait.ir import Node, Tensor
from edgegait.ops.common import Window
from edgegait.ops.linear import Conv, Dense, Linear
from edgegait.ops.pooling import AveragePool, MaxPool


def _slide(x: Value, window: Window, kind: str, *others: Any, **attributes: Any) -> Any:
    inner = range(1, len(window.size) + 1)
    before, after = zip(*window.pads, strict=True)
    attributes |= {"kernel_shape": window.size, "strides": window.strides, "dilations": window.dilations}
    y = x.transpose(0, inner.stop, *inner).op(kind, *others, pads=before + after, **attributes)
    return y.transpose(0, *(axis + 1 for axis in inner), 1)


def integer_product(x: Value, source: Tensor, weights: Tensor) -> Any:
    """The accumulators of a dense layer, without its bias."""
    return x.op("MatMulInteger", weights.values.T, np.int8(source.q.zero_point), dtype=np.int32).astype(np.int64)


def _requantized(op: Linear, node: Node, sums: Any) -> Any:
    return op.requantize(node, sums + node.inputs[2].values)


@lowering(Dense)
def _dense(op: Dense, node: Node, x: Value) -> Value:
    source, weights, bias = node.inputs
    if source.quant:
        return _requantized(op, node, integer_product(x, source, weights))
    return (x @ weights.values.T + bias.values).clip(*op.bounds)


@lowering(Conv)
def _convolution(op: Conv, node: Node, x: Value) -> Value:
    source, weights, bias = node.inputs
    window, kernel = op.window(weights), np.moveaxis(weights.values, -1, 1)
    if source.quant:
        sums = _slide(x, window, "ConvInteger", kernel, np.int8(source.q.zero_point), group=op.groups, dtype=np.int32)
        return _requantized(op, node, sums.astype(np.int64))
    return _slide(x, window, "Conv", kernel, bias.values, group=op.groups).clip(*op.bounds)


def _is_overpadded(window: Window) -> bool:
    """ONNX Runtime refuses a pool with this much padding."""
    return any(max(pads) >= size for pads, size in zip(window.pads, window.size, strict=True))


@lowering(MaxPool)
def _max_pool(op: MaxPool, node: Node, x: Value) -> Value:
    window = op.window
    if _is_overpadded(window):
        lowest = np.int8(-128) if node.output.quant else np.float32(-np.inf)
        x = x.op("Pad", np.transpose([(0, 0), *window.pads, (0, 0)]).ravel(), lowest)
        window = Window(window.size, window.strides, window.dilations, ((0, 0),) * len(window.size))
    return _slide(x, window, "MaxPool")


@lowering(AveragePool)
def _average_pool(op: AveragePool, node: Node, x: Value) -> Any:
    if not node.is_quantized and not _is_overpadded(op.window):
        return _slide(x, op.window, "AveragePool")
    channels = node.output.shape[-1]
    ones, counts = np.ones((channels, 1, *op.window.size), x.dtype), op.counts(np.ones((1, *node.inputs[0].shape), int))
    if node.is_quantized:
        total = _slide(x, op.window, "ConvInteger", ones, group=channels, dtype=np.int32)
        return op.divide(total.astype(np.int64), counts)
    return _slide(x, op.window, "Conv", ones, group=channels) / counts
