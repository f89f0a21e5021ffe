"""Lowerings of the signal features, so that the ONNX file takes the raw window, as the C does."""

from typing import Any

import numpy as np

from edgegait.backends.onnx.symbolic import lowering
from edgegait.ir import Node
from edgegait.ops import signal


def columns(x: Any, *indices: int) -> Any:
    return x.op("Gather", indices, axis=1)


def one_hot(indices: Any, size: int) -> Any:
    """Adds a last axis."""
    return (indices.astype(np.int32).op("Unsqueeze", [-1]) == np.arange(size, dtype=np.int32)).astype(np.float32)


def _mean(x: Any) -> Any:
    return x.reduce("mean", 1, keepdims=True)


@lowering(signal.Signal)
def _signal(op: signal.Signal, node: Node, window: Any) -> Any:
    return op.of_axes([window.op("Gather", channel, axis=2) for channel in op.channels])


@lowering(signal.Moments)
def _moments(op: signal.Moments, node: Node, x: Any) -> Any:
    moved = x - columns(x, 0)
    centred, mean = moved - _mean(moved), columns(x, 0) + _mean(moved)
    variance = _mean(centred * centred)
    return mean.op("Concat", np.sqrt(variance), (variance + mean * mean) * node.inputs[0].size, variance, axis=1)


@lowering(signal.Extent)
def _extent(op: signal.Extent, node: Node, x: Any) -> Any:
    low = x.reduce("min", 1, keepdims=True)
    return low.op("Concat", x.max(1, keepdims=True) - low, axis=1)


@lowering(signal.Bins)
def _bins(op: signal.Bins, node: Node, x: Any, extent: Any) -> Any:
    return np.minimum((x - columns(extent, 0)) * signal.ratio(signal.BINS, columns(extent, 1)), signal.BINS - 1)


@lowering(signal.Histogram)
def _histogram(op: signal.Histogram, node: Node, bins: Any) -> Any:
    return one_hot(bins, signal.BINS).sum(1)


@lowering(signal.QuartileRange)
def _quartile_range(op: signal.QuartileRange, node: Node, x: Any, *_: Any) -> Any:
    samples = node.inputs[0].size
    x, _ = x.scope.ops("TopK", [x, [samples]], [x.dtype, np.int64], largest=0)
    first, third = (columns(x, r) + (columns(x, r + 1) - columns(x, r)) * share for r, share in op.places(samples))
    return third - first


@lowering(signal.Spectrum)
def _spectrum(op: signal.Spectrum, node: Node, x: Any) -> Any:
    samples = node.inputs[0].size
    waves, moved = np.fft.rfft(np.eye(samples))[:, 1:], x - columns(x, 0)
    real, imaginary = moved @ waves.real, moved @ waves.imag
    return (real * real + imaginary * imaginary) * op.gains(samples)


@lowering(signal.SpectralEntropy)
def _entropy(op: signal.SpectralEntropy, node: Node, power: Any) -> Any:
    return op.forward(power)


@lowering(signal.MedianFrequency)
def _median_frequency(op: signal.MedianFrequency, node: Node, power: Any) -> Any:
    running = power.op("CumSum", 1)
    return ((running < columns(running, -1) / 2).astype(np.float32).sum(1, keepdims=True) + 1) * op.step_hz


@lowering(signal.Correlation)
def _correlation(op: signal.Correlation, node: Node, a: Any, b: Any, of_a: Any, of_b: Any) -> Any:
    covariance = _mean((a - columns(of_a, 0)) * (b - columns(of_b, 0)))
    return signal.ratio(covariance, columns(of_a, 1) * columns(of_b, 1))


@lowering(signal.MutualInformation)
def _mutual_information(op: signal.MutualInformation, node: Node, *bins: Any) -> Any:
    logs = op.weighted_logs(node.inputs[0].size)
    merge = np.eye(signal.JOINT_BINS).repeat(signal.BINS // signal.JOINT_BINS, 0)
    a, b = (one_hot(each, signal.BINS) @ merge for each in bins)
    joint, rows, others = (
        a.scope.constant(logs)[counts.astype(np.int64)].op("Flatten").sum(1, keepdims=True)
        for counts in (a.transpose(0, 2, 1) @ b, a.sum(1), b.sum(1))
    )
    return (joint + logs[-1] - rows - others).astype(np.float32) * op.UNIT
