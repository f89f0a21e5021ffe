"""Fourier transforms. A complex number has a last axis of 2, and a real one of 1."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from edgegait.errors import Refused
from edgegait.frontends import limits
from edgegait.frontends.onnx.registry import OnnxLayer, rule
from edgegait.ir import Tensor
from edgegait.ops.arithmetic import Multiply
from edgegait.ops.audio import Stft
from edgegait.ops.common import require

_SHORTEST_FFT = 256  # From here, even int8 weights of a dense transform would take over 64 KiB.


def _real(layer: OnnxLayer, x: Tensor) -> Tensor:
    if x.shape[-1] != 1:
        raise Refused("its input is complex", "transform a real signal")
    return layer.reshape(x, x.shape[:-1])


def _two_sided(layer: OnnxLayer, spectrum: Tensor, length: int) -> Tensor:
    """The upper bins are the conjugates of the lower."""
    bins = np.arange(length)
    signs = np.stack([np.ones(length), np.where(2 * bins > length, -1, 1)], -1)
    return layer.binary(Multiply(), layer.take(spectrum, -2, np.minimum(bins, length - bins)), signs)


@rule("STFT")
def stft(
    layer: OnnxLayer, x: Tensor, frame_step: Any, window: Any = None, frame_length: Any = None, onesided: int = 1
) -> Tensor:
    signals = x if len(x.shape) == 2 else _real(layer, x)  # PyTorch's older exporter leaves out the last axis.
    if window is None:
        window = np.ones(signals.width if frame_length is None else int(np.ravel(frame_length)[0]))
    require(frame_length is None or np.ravel(frame_length)[0] == len(window), "the window is not as long as a frame")
    spectrum = layer.add(Stft(len(window), int(np.ravel(frame_step)[0])), signals, window)
    return spectrum if onesided else _two_sided(layer, spectrum, len(window))


@rule("DFT")
def dft(
    layer: OnnxLayer, x: Tensor, dft_length: Any = None, axis: Any = None, inverse: int = 0, onesided: int = 0
) -> Tensor:
    stated = (-2 if layer.opset >= 20 else 1) if axis is None else int(np.ravel(axis)[0])
    axis = normalize_axis_index(stated, len(x.shape))
    x = layer.move_axis(x, axis, -2)
    size, parts = x.shape[-2:]
    usual_length = 2 * (size - 1) if inverse and onesided else size
    length = usual_length if dft_length is None else int(np.ravel(dft_length)[0])
    if inverse or parts > 1 or length < _SHORTEST_FFT or length.bit_count() > 1:
        return layer.move_axis(_as_dense(layer, x, length, inverse, onesided), -2, axis)
    signals = layer.take(_real(layer, x), -1, range(min(length, size)))
    spectrum = layer.add(Stft(length, signals.width), signals, np.ones(signals.width))
    spectrum = layer.reshape(spectrum, (*signals.shape[:-1], -1, 2))
    return layer.move_axis(spectrum if onesided else _two_sided(layer, spectrum, length), -2, axis)


def _as_dense(layer: OnnxLayer, x: Tensor, length: int, inverse: int, onesided: int) -> Tensor:
    """That suits the lengths at which models correlate, and has an int8 form."""
    size, parts = x.shape[-2:]
    limits.check_shape(layer.name, (size * parts, 2 * length))
    impulses = np.eye(size * parts).reshape(-1, size, parts) @ np.array([1, 1j][:parts])
    transform = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")
    spectra = transform(impulses.real if onesided and not inverse else impulses, length)
    responses = spectra[..., None] if inverse and onesided else np.stack([spectra.real, spectra.imag], -1)
    result = layer.dense(layer.reshape(x, (*x.shape[:-2], -1)), responses.reshape(len(responses), -1).T)
    return layer.reshape(result, (*x.shape[:-2], *responses.shape[1:]))
