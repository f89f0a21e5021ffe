"""One recording, in g and deg/s, at the model's rate."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgegait.data.columns import SENSORS, UNITS
from edgegait.data.folder import Entry
from edgegait.data.table import Table, read_table
from edgegait.data.timeline import Stream, make_stream
from edgegait.errors import InputError
from edgegait.spec import Reading

STILL_G = 0.03  # The spread of the acceleration's magnitude over a second. Slow walking gives several times this.
INTERPOLATED = "missing samples interpolated"
LONG_GAPS = "long gaps, which no window spans"

Segment = tuple[int, np.ndarray]  # The index of its first sample, and [time, 6] without a long gap.


@dataclass(frozen=True, eq=False)
class Recording:
    entry: Entry
    segments: tuple[Segment, ...]
    source_rate_hz: float
    source_units: tuple[str, str]
    counts: Counter[str]  # What was mended or left out.
    notes: tuple[str, ...]


def read_recording(entry: Entry, reading: Reading, rate_hz: float) -> Recording:
    counts: Counter[str] = Counter()
    notes: list[str] = []
    streams, units = [], {}
    for path, sensor in zip(entry.files, [None] if len(entry.files) == 1 else SENSORS, strict=True):
        table = read_table(path, sensor)
        _require_options(path, table, reading)
        stream = _stream(path, table, reading, counts)
        if stream.timed and reading.rate_hz and abs(stream.rate_hz / reading.rate_hz - 1) > 0.02:
            notes.append(f"the time column gives {stream.rate_hz:.4g} Hz, so --rate was not used")
        gains = []
        for quantity in [sensor] if sensor else SENSORS:
            scale = getattr(reading, f"{quantity}_scale")
            stated = _stated_unit(path, table, quantity, getattr(reading, f"{quantity}_unit"), notes)
            units[quantity] = _acc_unit(path, stream, scale, stated, notes) if quantity == "acc" else str(stated)
            gains += [scale * UNITS[quantity][units[quantity]]] * 3
        streams.append(replace(stream, values=stream.values * gains))
    segments = _align(entry, streams, rate_hz, counts)
    if reading.trim:
        segments = _trim(segments, round(rate_hz), counts)
    source_units = (units["acc"], units["gyro"])
    return Recording(entry, tuple(segments), streams[0].rate_hz, source_units, +counts, tuple(dict.fromkeys(notes)))


def _require_options(path: Path, table: Table, reading: Reading) -> None:
    """Ask at once for all that the header leaves unsaid."""
    unsaid = {}
    if not table.of("time")[1] and reading.rate_hz is None:
        unsaid["its sample rate"] = "--rate HZ"
    if (gyro_units := table.of("gyro")[1]) and not any(gyro_units) and reading.gyro_unit is None:
        unsaid["the gyroscope's unit"] = "--gyro-unit deg/s or --gyro-unit rad/s"
    if unsaid:
        raise InputError(f"{path} does not give {' or '.join(unsaid)}; pass {', and '.join(unsaid.values())}")


def _stream(path: Path, table: Table, reading: Reading, counts: Counter[str]) -> Stream:
    values = np.hstack([table.of(quantity)[0] for quantity in SENSORS])
    time, units = table.of("time")
    return make_stream(
        path, time[:, 0] if units else None, units[0] if units else None, values, reading.rate_hz, counts
    )


def _stated_unit(path: Path, table: Table, quantity: str, option: str | None, notes: list[str]) -> str | None:
    """The header's unit, or else the option's."""
    units = sorted({unit for unit in table.of(quantity)[1] if unit})
    if len(units) > 1:
        raise InputError(f"{path} gives the {SENSORS[quantity]}'s axes different units: {' and '.join(units)}")
    if units and option not in (None, units[0]):
        notes.append(f"the header says {units[0]}, so --{quantity}-unit was not used; --{quantity}-scale overrides it")
    return units[0] if units else option


def _acc_unit(path: Path, stream: Stream, scale: float, stated: str | None, notes: list[str]) -> str:
    """Over a second of any gait the acceleration averages to gravity, which settles the unit."""
    seconds = np.array_split(stream.values[:, :3], max(1, int(len(stream.values) / stream.rate_hz)))
    gravity = scale * np.median(np.linalg.norm([second.mean(0) for second in seconds], axis=1))
    measured = next((unit for unit, in_g in UNITS["acc"].items() if 0.7 < gravity * in_g < 1.6), None)
    if measured and stated not in (None, measured):
        notes.append(f"accelerometer unit corrected from {stated} to {measured}, as gravity shows")
    elif stated and not measured:
        notes.append(f"gravity does not confirm the accelerometer's unit, {stated}; --acc-scale corrects a wrong one")
    if unit := measured or stated:
        return unit
    raise InputError(
        f"{path} does not give the accelerometer's unit, and gravity reads {gravity:.3g}, which fits none; "
        "pass --acc-unit, and --acc-scale for raw counts"
    )


def _align(entry: Entry, streams: list[Stream], rate_hz: float, counts: Counter[str]) -> list[Segment]:
    """Sample every stream on one grid, wherever none has a long gap."""
    counts[INTERPOLATED] += sum(stream.missing_samples for stream in streams)
    counts[LONG_GAPS] += sum(len(stream.long_gaps) for stream in streams)
    starts, ends = np.sort(np.array([span for stream in streams for span in stream.spans]), axis=0).T
    # Sorted apart, a start and an end enclose a time that all streams cover if no other start lies between them.
    spans = [(start, end) for start, end in zip(starts[len(streams) - 1 :], ends, strict=False) if start <= end]
    if not spans:
        raise InputError(f"the clocks of {' and '.join(map(str, entry.files))} have no time in common")
    origin, segments = spans[0][0], []
    for start, end in spans:
        first, last = math.ceil((start - origin) * rate_hz - 0.25), math.floor((end - origin) * rate_hz + 0.25)
        if first <= last:
            parts = [stream.resample(origin + first / rate_hz, last + 1 - first, rate_hz) for stream in streams]
            segments.append((first, np.hstack(parts).astype(np.float32)))
    return segments


def _trim(segments: list[Segment], second_samples: int, counts: Counter[str]) -> list[Segment]:
    """Drop the stillness before the first movement and after the last."""
    moving = []
    for first, samples in segments:
        if len(samples) >= second_samples:
            spread = sliding_window_view(np.linalg.norm(samples[:, :3], axis=1), second_samples).std(1)
            still = np.convolve(spread < STILL_G, np.ones(second_samples)) > 0
            moving += (first + np.flatnonzero(~still)).tolist()
    begin, end = (moving[0], moving[-1] + 1) if moving else (0, 0)
    kept = [(max(first, begin), samples[max(0, begin - first) : max(0, end - first)]) for first, samples in segments]
    counts["still samples trimmed"] += sum(len(s) for _, s in segments) - sum(len(s) for _, s in kept)
    return [(first, samples) for first, samples in kept if len(samples)]
