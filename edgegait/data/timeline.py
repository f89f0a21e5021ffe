"""From timestamps as devices write them to evenly spaced samples."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgegait.data.columns import UNITS
from edgegait.errors import InputError

RATES_HZ = (5, 5000)  # A thousandfold range, so that only one unit of time can fit a file's steps.
LONG_GAP_S = 0.2  # About a third of a step: more cannot be filled in.
_RUN_ROWS = 50
_COUNTER_BITS = (16, 24, 32)
_OVERFLOW_STEPS = 5  # Some samples may be lost just then.


@dataclass(frozen=True, eq=False)
class Stream:
    """Samples with strictly rising times."""

    time_s: np.ndarray
    values: np.ndarray
    rate_hz: float
    timed: bool  # Whether the file gave the times.

    @property
    def long_gaps(self) -> np.ndarray:
        """The indices of the samples that follow one."""
        return 1 + np.flatnonzero(np.diff(self.time_s) > max(LONG_GAP_S, 1.5 / self.rate_hz) + 1e-6)

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The first and last time of each stretch between long gaps."""
        edges = [0, *self.long_gaps, len(self.time_s)]
        return [(self.time_s[first], self.time_s[end - 1]) for first, end in pairwise(edges)]

    @property
    def missing_samples(self) -> int:
        """Those in short gaps."""
        steps = np.delete(np.diff(self.time_s), self.long_gaps - 1) * self.rate_hz
        return int(np.rint(steps[steps > 1.5] - 1).sum())

    def resample(self, start_s: float, count: int, rate_hz: float) -> np.ndarray:
        """`count` samples of one span, without what the new rate would alias."""
        up, down = Fraction(rate_hz / self.rate_hz).limit_denominator(200).as_integer_ratio()
        if abs(up / down - 1) < 0.02:
            up = down = 1
        grid = start_s + np.arange(-(-count * down // up)) * up / (down * rate_hz)
        near = slice(max(0, self.time_s.searchsorted(grid[0]) - 1), self.time_s.searchsorted(grid[-1]) + 1)
        even = np.stack([np.interp(grid, self.time_s[near], channel) for channel in self.values[near].T], axis=1)
        if up == down:
            return even
        from scipy.signal import resample_poly

        return resample_poly(even, up, down, padtype="edge")[:count]


def make_stream(
    path: Path,
    time: np.ndarray | None,
    unit: str | None,
    values: np.ndarray,
    rate_hz: float | None,
    counts: Counter[str],
) -> Stream:
    """Put rows in order, and add to `counts` what had to be mended. `rate_hz` serves if they have no times."""
    usable = (np.abs(values) < 1e9).all(1) & (True if time is None else np.isfinite(time))
    counts["rows with a missing or unreadable value dropped"] += int((~usable).sum())
    if usable.sum() < 2:
        raise InputError(f"{path} has fewer than two complete rows of numbers")
    # A spreadsheet that saves Unix times as 1.7E+12 leaves only one or two different stamps.
    if time is not None and len(np.unique(time[usable])) >= min(4, usable.sum()):
        time, ordered = _in_order(path, _unwrapped(time[usable]), values[usable], counts)
        step = _usual_step(time)
        if unit or step != 1 or np.ptp(time) > 2 * len(time):
            seconds = _time_unit_s(path, step, unit)
            return Stream(time * seconds, ordered, 1 / (step * seconds), timed=True)
        # Steps of exactly 1 number the rows.
        time, values = time - time[0], ordered
    else:
        time, values = np.flatnonzero(usable), values[usable]
    if rate_hz is None:
        raise InputError(f"{path} has no usable times, so its sample rate is unknown; pass --rate HZ")
    return Stream(time / rate_hz, values, rate_hz, timed=False)


def _unwrapped(time: np.ndarray) -> np.ndarray:
    """A counter that overflows goes on from 0, about a step after its last value. One that restarts does not."""
    steps = np.diff(time)
    period = next((2.0**bits for bits in _COUNTER_BITS if time.min() >= 0 and time.max() < 2.0**bits), None)
    if period is None or not (steps < 0).any() or not (steps > 0).any() or (time % 1).any():
        return time
    overflows = (steps < 0) & (steps + period <= _OVERFLOW_STEPS * np.median(steps[steps > 0]))
    return time + period * np.cumsum([False, *overflows])


def _in_order(path: Path, time: np.ndarray, values: np.ndarray, counts: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
    if (np.diff(time) > 0).all():
        return time, values
    distinct = np.sort(np.unique(np.column_stack([time, values]), axis=0, return_index=True)[1])
    counts["repeated rows dropped"] += len(time) - len(distinct)
    time, values = time[distinct], values[distinct]
    _refuse_restarts(path, time)
    counts["jumps back in time sorted out"] += int((np.diff(time) < 0).sum())
    order = time.argsort(kind="stable")
    time, values = time[order], values[order]
    stamps, firsts = np.unique(time, return_index=True)
    if len(stamps) > 0.6 * len(time):
        counts["rows with a repeated timestamp dropped"] += len(time) - len(stamps)
        return stamps, values[firsts]
    # Most rows share a stamp: the clock is coarse, or stamps whole packets.
    counts["rows that share a timestamp spread evenly"] += len(time) - len(stamps)
    sizes = np.diff(firsts, append=len(time))
    step = np.median(np.diff(stamps) / sizes[:-1])
    steps = np.minimum(np.diff(stamps, append=np.inf) / sizes, step)
    return time + (np.arange(len(time)) - firsts.repeat(sizes)) * steps.repeat(sizes), values


def _refuse_restarts(path: Path, time: np.ndarray) -> None:
    """Sorting two long runs of rows that cover the same times would shuffle two recordings together."""
    runs = np.split(time, 1 + np.flatnonzero(np.diff(time) < 0))
    for before, after in pairwise(runs):
        if min((before >= after[0]).sum(), ((after <= before[-1]) & (after >= before[0])).sum()) >= _RUN_ROWS:
            raise InputError(
                f"{path}: the clock restarts, from {before[-1]:.15g} to {after[0]:.15g}; "
                "save the two parts as separate recordings"
            )


def _usual_step(time: np.ndarray) -> float:
    """The mean of the steps that skip no sample, which is exact even if the stamps are rounded."""
    steps = np.diff(time)
    return float(steps[steps < 1.6 * np.quantile(steps, 0.5, method="lower")].mean())


def _time_unit_s(path: Path, step: float, stated: str | None) -> float:
    for unit, seconds in UNITS["time"].items():
        is_possible = unit == stated if stated else unit != "min"  # Unstated, minutes could be seconds.
        if is_possible and RATES_HZ[0] <= round(1 / (step * seconds), 3) < RATES_HZ[1]:
            return seconds
    raise InputError(
        f"{path}: its time column steps by {step:.6g}{f' {stated}' if stated else ''}, "
        f"which is no rate from {RATES_HZ[0]} to {RATES_HZ[1]:,} Hz"
    )
