"""Synthetic inputs for measuring and checking, so that costs do not depend on having the recordings."""

import numpy as np

from edgegait.data.splits import Splits
from edgegait.model import Model
from edgegait.ops.conversion import Encode, Quantize
from edgegait.spec import Windowing

_MACS, _VALUES = 4e7, 2e5  # For all probes together.
_FEWEST, _MOST = 2, 64


def count(model: Model) -> int:
    return int(np.clip(min(_MACS / max(model.graph.macs, 1), _VALUES / model.graph.input.size), _FEWEST, _MOST))


def probes(model: Model, splits: Splits | None) -> np.ndarray:
    """Always the same ones for a model. Only a stranger's float model, whose range is unknown, takes real samples."""
    random, shape = np.random.default_rng(0), (count(model), *model.graph.input.shape)
    windowing = model.spec.windowing
    if windowing and shape[1:] == (windowing.window_samples, len(windowing.units)):
        return _strides(random, shape[0], windowing).astype(np.float32)
    spreads = np.geomspace(0.5, 0.02, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    noise = random.normal(0, spreads, shape)
    first = next((node for node in model.graph.nodes if node.is_quantized), None)
    if first and isinstance(first.op, Quantize) and first.output.size == model.graph.input.size:
        return first.output.q.dequantize(np.rint(noise * 128).clip(-128, 127))
    if first and isinstance(first.op, Encode) and first.output.shape == shape[1:]:
        gains, offsets = first.op.coefficients(first)
        return ((noise * 128 - offsets) / np.where(gains, gains, 1)).astype(np.float32)
    if splits and not model.spec.data:
        return spaced(splits.train.x, shape[0])
    return (4 * noise).astype(np.float32)


def spaced(x: np.ndarray, most: int) -> np.ndarray:
    return x[np.unique(np.linspace(0, len(x) - 1, most).astype(int))]


def _strides(random: np.random.Generator, count: int, windowing: Windowing) -> np.ndarray:
    """Harmonics of a stride, from a stroll to a run, so that a tree takes paths as long as it does in use."""
    seconds = np.arange(windowing.window_samples)[:, None, None] / windowing.rate_hz
    harmonics, channels = np.arange(1, 9), len(windowing.units)
    is_acceleration = np.array([unit == "g" for unit in windowing.units])
    windows = []
    for _ in range(count):
        phases = 2 * np.pi * (random.uniform(0.7, 1.4) * harmonics * seconds + random.random((channels, 8)))
        waves = (random.normal(size=(channels, 8)) * np.sin(phases) / np.sqrt(harmonics)).sum(-1)
        gravity = random.normal(size=channels) * is_acceleration
        swing = random.uniform(0.5, 1.8) * np.where(is_acceleration, 0.3, 60)
        windows.append(swing * (waves + random.normal(0, 0.1, waves.shape)) + gravity / (np.linalg.norm(gravity) or 1))
    return np.array(windows)
