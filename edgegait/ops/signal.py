"""Features of inertial signals, and the intermediate results that they share. Each node reads one or two signals."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import ClassVar

import numpy as np

from edgegait.ir import Op, Shape, Tensor
from edgegait.ops.common import require

BINS = 16
JOINT_BINS = 8  # Along each side of mutual information's grid, which a short window must be able to fill.
SAMPLE_LIMIT = 1e9  # Far past any sensor's range, yet no sum of squares overflows.
FLAT = 1e-15  # A range, deviation or power up to this counts as none, which keeps every quotient finite.


def ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is flat."""
    return np.where(denominator > FLAT, numerator / np.maximum(denominator, FLAT), 0)


def _from_first(x: np.ndarray) -> np.ndarray:
    """Samples less the first: exactly zero for a constant signal, and free of gravity's offset."""
    return x - x[:, :1]


def _counts(cells: np.ndarray, size: int) -> np.ndarray:
    """How often each of `size` values occurs in each row."""
    flat = cells + size * np.arange(len(cells))[:, None]
    return np.bincount(flat.ravel(), minlength=size * len(cells)).reshape(-1, size)


@dataclass(frozen=True)
class Signal(Op):
    """One channel of a [time, channel] window, or the magnitude of several. NaN and absurd samples read as 0."""

    channels: tuple[int, ...]

    def shape(self, window: Tensor) -> Shape:
        require(len(window.shape) == 2 and window.shape[0] >= 4, "a window is [time, channel], with 4 samples or more")
        require(self.channels and all(0 <= c < window.shape[1] for c in self.channels), "a channel is out of range")
        return window.shape[:1]

    def forward(self, window: np.ndarray) -> np.ndarray:
        return self.of_axes([window[:, :, channel] for channel in self.channels])

    @staticmethod
    def of_axes(axes: list[np.ndarray]) -> np.ndarray:
        x = axes[0] if len(axes) == 1 else np.sqrt(reduce(add, (axis * axis for axis in axes)))
        return np.where(abs(x) <= SAMPLE_LIMIT, x, 0)


@dataclass(frozen=True)
class Statistic(Op):
    """A few numbers that describe a series."""

    size: ClassVar[int] = 1

    def shape(self, *inputs: Tensor) -> Shape:
        require(all(len(tensor.shape) == 1 for tensor in inputs), "a series has one axis")
        return (self.size,)


@dataclass(frozen=True)
class Moments(Statistic):
    """Mean, standard deviation, energy, and the power from 0 Hz to half the rate, which is the variance (Parseval)."""

    size: ClassVar[int] = 4

    def forward(self, x: np.ndarray) -> np.ndarray:
        moved = _from_first(x)
        mean, variance = x[:, 0] + moved.mean(1), moved.var(1)
        return np.stack([mean, np.sqrt(variance), (variance + mean * mean) * x.shape[1], variance], 1)


@dataclass(frozen=True)
class Extent(Statistic):
    """The lowest sample, and the range."""

    size: ClassVar[int] = 2

    def forward(self, x: np.ndarray) -> np.ndarray:
        low = x.min(1)
        return np.stack([low, x.max(1) - low], 1)


@dataclass(frozen=True)
class Bins(Op):
    """Each sample's place among 16 equal parts of the signal's range. Inputs are (x, its Extent)."""

    def shape(self, x: Tensor, extent: Tensor) -> Shape:
        require(len(x.shape) == 1 and extent.shape == (Extent.size,), "bins need a series and its extent")
        return x.shape

    def dtype(self, *inputs: Tensor) -> str:
        return "uint8"

    def forward(self, x: np.ndarray, extent: np.ndarray) -> np.ndarray:
        return np.minimum((x - extent[:, :1]) * ratio(BINS, extent[:, 1:]), BINS - 1)


@dataclass(frozen=True)
class Histogram(Statistic):
    """The number of samples in each of a signal's Bins."""

    size: ClassVar[int] = BINS

    def forward(self, bins: np.ndarray) -> np.ndarray:
        return _counts(bins, BINS)


@dataclass(frozen=True)
class QuartileRange(Statistic):
    """The third quartile less the first, each interpolated between two samples.

    Inputs are (x, its Bins, its Histogram). The last two tell a kernel which few samples it has to search.
    """

    @staticmethod
    def places(samples: int) -> list[tuple[int, float]]:
        """For each quartile, the rank of the sample below it, and how far it lies towards the next."""
        return [(quarters // 4, quarters % 4 / 4) for quarters in (samples - 1, 3 * (samples - 1))]

    def forward(self, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        x = np.sort(x, axis=1)
        first, third = (x[:, r] + (x[:, r + 1] - x[:, r]) * share for r, share in self.places(x.shape[1]))
        return (third - first)[:, None]


@dataclass(frozen=True)
class Spectrum(Op):
    """The one-sided periodogram above 0 Hz, scaled so that it sums to the variance."""

    def shape(self, x: Tensor) -> Shape:
        require(len(x.shape) == 1 and x.size > 1, "a spectrum needs a series")
        return (x.size // 2,)

    @staticmethod
    def gains(samples: int) -> np.ndarray:
        """Of each squared magnitude. Every frequency but half the rate has a mirror image."""
        return np.where(2 * np.arange(1, samples // 2 + 1) < samples, 2, 1).astype(np.float32) / samples**2

    def forward(self, x: np.ndarray) -> np.ndarray:
        waves = np.fft.rfft(_from_first(x))[:, 1:]
        return (waves.real**2 + waves.imag**2) * self.gains(x.shape[1])


@dataclass(frozen=True)
class SpectralEntropy(Statistic):
    """Shannon's entropy of a Spectrum, in nats."""

    def forward(self, power: np.ndarray) -> np.ndarray:
        shares = ratio(power, power.sum(1, keepdims=True))
        return -(shares * np.log(np.maximum(shares, FLAT))).sum(1, keepdims=True)


@dataclass(frozen=True)
class MedianFrequency(Statistic):
    """The lowest frequency of a Spectrum at which the running sum reaches half the power."""

    step_hz: float

    def forward(self, power: np.ndarray) -> np.ndarray:
        running = power.cumsum(1)
        below = (running < running[:, -1:] / 2).sum(1, keepdims=True, dtype=np.float32)
        return (below + 1) * self.step_hz


@dataclass(frozen=True)
class Correlation(Statistic):
    """Pearson's coefficient, or 0 if a signal is constant. Inputs are (a, b, a's Moments, b's Moments)."""

    def forward(self, a: np.ndarray, b: np.ndarray, of_a: np.ndarray, of_b: np.ndarray) -> np.ndarray:
        covariance = ((a - of_a[:, :1]) * (b - of_b[:, :1])).mean(1, keepdims=True)
        return ratio(covariance, of_a[:, 1:2] * of_b[:, 1:2])


@dataclass(frozen=True)
class MutualInformation(Statistic):
    """In nats, between the Bins of two signals, with neighbouring bins merged."""

    UNIT: ClassVar[float] = 2.0**-24  # The terms nearly cancel, so they are summed as integers.

    def weighted_logs(self, samples: int) -> np.ndarray:
        """c ln(c) / samples, for each count c."""
        counts = np.arange(samples + 1)
        return np.rint(counts * np.log(np.maximum(counts, 1)) / samples / self.UNIT).astype(np.int32)

    def forward(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        logs, merged = self.weighted_logs(a.shape[1]), BINS // JOINT_BINS
        joint = _counts(a // merged * JOINT_BINS + b // merged, JOINT_BINS**2).reshape(-1, JOINT_BINS, JOINT_BINS)
        margins = logs[joint.sum(1)].sum(1) + logs[joint.sum(2)].sum(1)
        return (logs[-1] + logs[joint].sum((1, 2)) - margins)[:, None] * self.UNIT
