"""Convolutions and pooling, over [batch, channels, *extent]."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgegait.frontends import limits
from edgegait.frontends.emitter import Refused, same_pads
from edgegait.frontends.onnx.registry import Layer, rule
from edgegait.ir import Shape, Tensor
from edgegait.ops.common import Pads, Window, require
from edgegait.ops.linear import Conv
from edgegait.ops.movement import Concat
from edgegait.ops.pooling import AveragePool, MaxPool


def _window(x: Tensor, size: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str) -> Window:
    extent = x.shape[2:]
    if len(extent) > 2:
        raise Refused(f"it slides over {len(extent)} axes; one or two are supported")
    ones, explicit = (1,) * len(extent), np.reshape(pads or (0, 0) * len(extent), (2, -1)).T.tolist()
    window = Window(tuple(size), tuple(strides or ones), tuple(dilations or ones), tuple(map(tuple, explicit)))
    require(min(window.strides) > 0, "strides must be positive")
    if auto_pad.startswith("SAME"):
        upper = same_pads(extent, window.spans, window.strides)
        window = replace(window, pads=tuple((b, a) for a, b in upper) if auto_pad == "SAME_LOWER" else upper)
    limits.check_shape("a window", window.spans)
    limits.check_shape("a padded input", (n + sum(ends) for n, ends in zip(extent, window.pads, strict=True)))
    return window


def _slide(layer: Layer, x: Tensor, window: Window, step: Callable[[Tensor, Window], Tensor]) -> Tensor:
    """Apply a channels-last step to each entry of axis 0, which a model may use for frames or for sensors."""
    x = layer.move_axis(x, 1, -1)
    if x.shape[0] > 1 and len(window.size) == 1:
        rows = Window((1, *window.size), (1, *window.strides), (1, *window.dilations), ((0, 0), *window.pads))
        return layer.move_axis(step(x, rows), -1, 1)
    limits.check_node_count(x.shape[0])
    results = [step(layer.reshape(layer.take(x, 0, [row]), x.shape[1:]), window) for row in range(x.shape[0])]
    joined = layer.add(Concat(0), *results) if len(results) > 1 else results[0]
    return layer.move_axis(layer.reshape(joined, (len(results), *results[0].shape)), -1, 1)


def _convolve(layer: Layer, x: Tensor, window: Window, weights: np.ndarray, bias: Any, groups: int) -> Tensor:
    def step(x: Tensor, window: Window) -> Tensor:
        filters = np.moveaxis(weights, 1, -1).reshape(len(weights), *window.size, -1)
        op = Conv(window.strides, window.dilations, window.pads, groups)
        return layer.add(op, x, filters, np.zeros(len(weights)) if bias is None else bias)

    return _slide(layer, x, window, step)


@rule("Conv")
def conv(
    layer: Layer,
    x: Tensor,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    return _convolve(layer, x, _window(x, weights.shape[2:], strides, dilations, pads, auto_pad), weights, bias, group)


def _spread(layer: Layer, x: Tensor, axis: int, stride: int) -> Tensor:
    """Put stride - 1 zeros between neighbours."""
    size = x.shape[axis]
    if stride == 1 or size == 1:
        return x
    limits.check_shape(layer.name, (x.size, stride))
    padded = layer.pad(x, tuple((0, int(other == axis)) for other in range(len(x.shape))))
    return layer.take(padded, axis, [size if i % stride else i // stride for i in range((size - 1) * stride + 1)])


@rule("ConvTranspose")
def conv_transpose(
    layer: Layer,
    x: Tensor,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    if output_shape or auto_pad.startswith("SAME"):
        raise Refused("its padding is implicit", "export it with explicit padding")
    window, ones = _window(x, weights.shape[2:], strides, dilations, pads, "NOTSET"), (1,) * (len(x.shape) - 2)
    for axis, stride in enumerate(window.strides, 2):
        x = _spread(layer, x, axis, stride)
    axes = zip(window.spans, window.pads, output_padding or [0] * len(ones), strict=True)
    margins = tuple((span - 1 - before, span - 1 - after + extra) for span, (before, after), extra in axes)
    flipped = np.flip(weights, tuple(range(2, weights.ndim)))
    filters = np.concatenate([block.swapaxes(0, 1) for block in np.split(flipped, group)])
    plain = Window(window.size, ones, window.dilations, ((0, 0),) * len(ones))
    return _convolve(layer, layer.pad(x, ((0, 0), (0, 0), *margins)), plain, filters, bias, group)


def _overhang(extent: Shape, window: Window) -> Pads:
    """The padding that ceil_mode adds. Its last window must still start before the end of the input."""
    extra = []
    for size, (before, after), span, stride in zip(extent, window.pads, window.spans, window.strides, strict=True):
        last_start = min(-((span - size - before - after) // stride), (size + before - 1) // stride) * stride
        extra.append((0, max(last_start + span - size - before - after, 0)))
    return tuple(extra)


@rule("MaxPool", "AveragePool")
def pool(
    layer: Layer,
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    ends = _overhang(x.shape[2:], window) if ceil_mode else ((0, 0),) * len(window.size)
    if count_include_pad:
        x = layer.pad(x, ((0, 0), (0, 0), *window.pads))
    else:
        ends = tuple(map(tuple, np.add(ends, window.pads).tolist()))
    kind = MaxPool if layer.node.op_type == "MaxPool" else AveragePool
    return _slide(layer, x, replace(window, pads=ends), lambda x, window: layer.add(kind(window), x))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(layer: Layer, x: Tensor) -> Tensor:
    return layer.reduce("max" if layer.node.op_type == "GlobalMaxPool" else "mean", x, range(2, len(x.shape)))
