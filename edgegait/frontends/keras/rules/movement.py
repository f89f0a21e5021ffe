"""Layers that move or summarise values, or do nothing outside training."""

from typing import Any

import keras
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from edgegait.errors import Refused
from edgegait.frontends import limits, windows
from edgegait.frontends.batching import stored_type
from edgegait.frontends.keras.registry import KerasLayer, array, rule
from edgegait.frontends.keras.rules.weighted import spatial
from edgegait.ir import Tensor
from edgegait.ops.movement import Concat
from edgegait.ops.resize import Bilinear


@rule(
    *("Identity", "ActivityRegularization", "Dropout", "SpatialDropout{}", "AlphaDropout", "GaussianDropout"),
    *("GaussianNoise", "RandomBrightness", "RandomContrast", "RandomFlip", "RandomRotation", "RandomTranslation"),
    "RandomZoom",
)
def identity(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    return x


@rule("Flatten")
def flatten(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    is_moved = layer.data_format == "channels_first" and len(x.shape) > 1
    return emit.reshape(emit.move_axis(x, 1, -1) if is_moved else x, (x.shape[0], -1))


@rule("Reshape")
def reshape(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    return emit.reshape(x, layer.newshape if hasattr(layer, "newshape") else (x.shape[0], *layer.target_shape))


@rule("ExpandDims", "Squeeze")
def unit_axes(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    function = np.squeeze if type(layer).__name__ == "Squeeze" else np.expand_dims
    return emit.reshape(x, function(np.broadcast_to(0, x.shape), layer.axis).shape)


@rule("Permute")
def permute(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    return emit.transpose(x, (0, *layer.dims))


@rule("Transpose")
def transpose(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    return emit.transpose(x, np.mod(layer.axes or range(len(x.shape))[::-1], len(x.shape)))


@rule("RepeatVector")
def repeat(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    limits.check_shape(emit.name, (layer.n, x.size))
    return emit.take(emit.reshape(x, (x.shape[0], 1, -1)), 1, [0] * layer.n)


@rule("Concatenate")
def concatenate(emit: KerasLayer, layer: Any, parts: list[Tensor]) -> Tensor:
    return emit.add(Concat(normalize_axis_index(layer.axis, len(parts[0].shape))), *parts)


@rule("ZeroPadding{}", "Cropping{}")
@spatial
def pad(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    margins = np.negative(layer.cropping) if hasattr(layer, "cropping") else layer.padding
    return emit.pad(x, ((0, 0), *np.reshape(margins, (-1, 2)).tolist(), (0, 0)))


@rule("UpSampling{}")
@spatial
def upsample(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    if getattr(layer, "interpolation", "nearest") != "nearest":
        return _resized(emit, x, np.multiply(x.shape[1:3], layer.size).tolist(), interpolation=layer.interpolation)
    for axis, factor in enumerate(np.ravel(layer.size), 1):
        limits.check_shape(emit.name, (x.size, factor))
        x = emit.take(x, axis, np.arange(x.shape[axis]).repeat(factor).tolist())
    return x


@rule("Resizing")
@spatial
def resizing(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    if layer.crop_to_aspect_ratio or layer.pad_to_aspect_ratio:
        raise Refused("it keeps the aspect ratio", "put Cropping2D or ZeroPadding2D before a plain Resizing")
    return _resized(emit, x, [layer.height, layer.width], interpolation=layer.interpolation, antialias=layer.antialias)


def _resized(emit: KerasLayer, x: Tensor, sizes: list[int], **settings: Any) -> Tensor:
    """Resizing is linear and acts on each axis alone, so Keras is asked what it does to an identity matrix."""
    if settings["interpolation"] == "bilinear" and not settings.get("antialias"):
        return windows.bilinear(emit, x, Bilinear(tuple(sizes)))
    for axis, size in enumerate(sizes, 1):
        count = x.shape[axis]
        limits.check_shape("the matrix of a resize", (max(size, count), count))
        identity = np.eye(count, dtype=np.float32)[:, None, :]
        x = emit.mix(
            x, axis, array(keras.ops.image.resize(identity, (size, 1), data_format="channels_last", **settings))[:, 0]
        )
    return x


@rule("GetItem")
def index(emit: KerasLayer, layer: Any, x: Tensor, key: Any) -> Tensor:
    keys = list(key) if isinstance(key, tuple | list) else [key]
    shape, given = np.broadcast_to(0, x.shape)[tuple(keys)].shape, [part for part in keys if part is not None]
    if ... in given:
        at = given.index(...)
        given[at : at + 1] = [slice(None)] * (len(x.shape) - len(given) + 1)
    for axis, part in enumerate(given):
        x = emit.take(x, axis, np.atleast_1d(np.arange(x.shape[axis])[part]).tolist())
    return emit.reshape(x, shape)


@rule("Argmax", "Argmin")
def arg_max(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    if layer.axis is None:
        raise Refused("it searches the whole batch", "name its axis")
    index = emit.arg_max(x, layer.axis, type(layer).__name__ == "Argmin")
    return emit.reshape(index, np.expand_dims(np.empty(index.shape), layer.axis).shape) if layer.keepdims else index


@rule("Cast")
def cast(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    if layer.dtype in ("float16", "bfloat16", "bool"):
        raise Refused(f"it converts to {layer.dtype}", "keep the values in float32")
    return emit.cast(x, stored_type(layer.dtype))


@rule("Mean", "Sum", "Max", "Min")
def reduction(emit: KerasLayer, layer: Any, x: Tensor) -> Tensor:
    if layer.axis is None or getattr(layer, "initial", None) is not None:
        raise Refused("it reduces over the batch, or has an initial value", "name its axes, and leave out initial")
    return emit.reduce(type(layer).__name__.lower(), x, layer.axis, layer.keepdims)
