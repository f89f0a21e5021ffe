"""One file to columns of numbers, however it was saved."""

from __future__ import annotations

import io
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgegait.data.cell_values import clock_seconds, decimal_mark, numbers
from edgegait.data.columns import SENSORS, Column, recognise
from edgegait.data.header import SEPARATORS, UNNAMED_CLOCK, WITHIN_LINES, Header, cells, find_header
from edgegait.data.names import sensor_in
from edgegait.data.storage import is_table, read_text
from edgegait.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SERIAL_MONITOR_STAMP = re.compile(r"^[\d:.]+ -> ", re.MULTILINE)
_NAMES_A_SENSOR = re.compile("acc|gyr", re.IGNORECASE)
_LABELLED_VALUE = re.compile(
    r"(?<![^\s,;|])([^\W\d][^:=,;|\t]{0,40})[:=] *([-+]?[\d.]+(?:[eE][-+]?\d+)?)(?=$|[\s;|]|,(?!\d))"
)
_OWN_ROWS_SHARE = 0.2  # More blank rows than this are how the file was written, and not samples that were lost.


@dataclass(frozen=True, eq=False)
class Clock:
    title: str
    column: Column
    values: np.ndarray
    origin_s: float = 0.0  # What a value of 0 stands for, if the file gave dates.


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one sensor, or of two that were sampled together."""

    path: Path
    units: dict[str, str | None]  # By sensor, as the header gives them.
    values: np.ndarray  # [row, three axes for each sensor], with NaN for a cell that holds no number.
    clock: Clock | None
    notes: list[str]


def read_tables(path: Path, sensor: str | None = None, columns: str | None = None) -> list[Table]:
    """What a file holds of both sensors, or only of `sensor`."""
    text = read_text(path)
    lines = _lines(path, text)
    if labelled := _labelled_rows(path, lines, sensor, columns):
        return [table for header, body in labelled for table in _tables(path, header, body)]
    header = find_header(path, lines, sensor, columns)
    body = lines[header.first_sample_line :]
    if not body:
        raise InputError(f"{path} has a header but no samples")
    if not text.endswith(("\n", "\r")) and _last_number_is_cut(body, header):
        body[-1] = ""
    return _tables(path, header, body)


def _labelled_rows(
    path: Path, lines: list[str], only: str | None, columns: str | None
) -> list[tuple[Header, list[str]]]:
    """Each sensor's header and lines, if the file has one x, y and z, and a column that names each row's sensor."""
    try:
        headers = {sensor: find_header(path, lines, sensor, columns) for sensor in SENSORS}
    except InputError:
        return []
    if headers["acc"].sensors["acc"].keys() != headers["gyro"].sensors["gyro"].keys():
        return []
    by_label = defaultdict(list)
    for line in filter(_NAMES_A_SENSOR.search, lines[headers["acc"].first_sample_line :]):
        for cell in filter(_NAMES_A_SENSOR.search, cells(line, headers["acc"].separator)):
            by_label[cell].append(line)
    # Of ACCELEROMETER and LINEAR_ACCELERATION, the plainer name is the sensor itself.
    named = sorted((len(found[1]), found[0], label) for label in by_label if (found := sensor_in(label)))
    bodies = {sensor: by_label[label] for _, sensor, label in reversed(named)}
    if only and bodies and only not in bodies:
        raise InputError(f"{path} has no rows of the {SENSORS[only]}")
    wanted = [only] if only else list(SENSORS)
    return [(headers[sensor], bodies[sensor]) for sensor in wanted] if bodies.keys() >= set(wanted) else []


def _tables(path: Path, header: Header, body: list[str]) -> list[Table]:
    import pandas as pd

    decimal = _decimal_mark(body, header)
    frame = pd.read_csv(
        io.BytesIO("\n".join(_regular_rows(path, body, header)).encode()),
        sep=header.separator,
        names=range(len(header.titles)),
        decimal=decimal,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    tables = []
    for sensors, rows in _rows_by_sensor(frame, header):
        chosen = {index: column for quantity in sensors for index, column in header.sensors[quantity].items()}
        values = np.column_stack([numbers(frame[index], decimal) for index in chosen])
        for (index, column), read in zip(chosen.items(), values.T, strict=True):
            if np.isnan(read).all():
                raise _no_numbers(path, column, frame[index])
        units = {quantity: _unit(path, quantity, header) for quantity in sensors}
        clock = _clock(path, frame[rows], header, sensors[0], decimal)
        tables.append(Table(path, units, values[rows], clock, header.notes))
    return tables


def names_the_accelerometer(path: Path) -> bool:
    """Whether its header does, and not only its name."""
    try:
        header = find_header(path, _first_lines(path), "acc")
    except InputError:
        return False
    return all(recognise(header.titles[index]) for index in header.sensors["acc"])


def _first_lines(path: Path) -> list[str]:
    return _lines(path, read_text(path, WITHIN_LINES // 4)[: 1 << 18])


def holds_samples(path: Path) -> bool:
    """Whether a text file or a sheet is a recording, and not the notes that lie beside them."""
    try:
        lines = _first_lines(path)
        if sum(len(re.findall(r"\d+(?:\.\d+)?", line)) >= 3 for line in lines) < 100:
            find_header(path, lines, "acc")
    except InputError:
        return False
    return True


def _lines(path: Path, text: str) -> list[str]:
    is_binary = sum(map(text[:1000].count, "\0\ufffd")) > len(text[:1000]) / 10
    if is_binary or (not is_table(path) and text.lstrip().startswith(("{", "[", "<"))):
        raise InputError(f"{path} is not a table of text; recordings are .csv, .tsv, .txt, .gz, .zip or .xlsx files")
    text = unicodedata.normalize("NFKC", text).replace("\0", "\ufffd")  # pandas would end a number at a NUL.
    lines = (_SERIAL_MONITOR_STAMP.sub("", text) if " -> " in text else text).rstrip("\x1a").splitlines()
    lines = [line for line in lines if line.strip(SEPARATORS + '"')]
    if not lines:
        raise InputError(f"{path} is empty")
    return _without_labels(lines)


def _without_labels(lines: list[str]) -> list[str]:
    """Lines for the Arduino serial plotter, such as `ax:0.1,ay:0.2,az:1`, as a header and rows."""

    def labels(line: str) -> tuple[str, ...]:
        return tuple(label.strip() for label, _ in _LABELLED_VALUE.findall(line[:1000]))

    ending = lines[-WITHIN_LINES // 10 :]
    ((titles, count),) = Counter(map(labels, ending)).most_common(1)
    if len(titles) < 3 or count <= len(ending) / 2:
        return lines
    start = next(number for number, line in enumerate(lines) if labels(line) == titles)
    rows = (_LABELLED_VALUE.findall(line) if labels(line) == titles else [] for line in lines[start:])
    return [",".join(titles), *(",".join(value for _, value in row) for row in rows)]


def _last_number_is_cut(body: list[str], header: Header) -> bool:
    """Whether the file ends inside a sensor's value, as shows where all others have the same number of decimals."""
    if not any(len(header.titles) - 1 in columns for columns in header.sensors.values()):
        return False
    endings = (re.search(r"[.,]\d*$", line.rpartition(header.separator)[2]) for line in body[-200:])
    *before, last = (len(ending[0]) if ending else 0 for ending in endings)
    return len(set(before)) == 1 and last < before[0]


def _decimal_mark(body: list[str], header: Header) -> str:
    sample = body[:1000]
    if not any("," in line and (header.separator != "," or '"' in line) for line in sample):
        return "."
    wanted = {index for columns in header.sensors.values() for index in columns}
    wanted |= {index for index, _ in header.clocks.values()}
    rows = (cells(line, header.separator) for line in sample)
    return decimal_mark(cell for row in rows for index, cell in enumerate(row) if index in wanted)


def _regular_rows(path: Path, body: list[str], header: Header) -> list[str]:
    """Lines of the header's width. The cells of a row with some missing or to spare may be anything, so are blanked."""
    separator, most = header.separator, len(header.titles)
    least = max(index for index, title in enumerate(header.titles) if title) + 1
    rows, damaged = body.copy(), []
    for number, line in enumerate(body):
        if line.count(separator) != most - 1 or '"' in line:
            row = cells(line, separator)
            if len(row) < least or any(row[most:]):
                damaged.append(len(row))
                row = [""]
            rows[number] = separator.join('"' + cell.replace('"', '""') + '"' for cell in row[:most])
    if len(damaged) >= len(body) / 2:
        hint = "; if its numbers have decimal commas, save it with semicolons" * (damaged[0] > most)
        raise InputError(f"{path} has {least} columns in its header but {damaged[0]} in most rows{hint}")
    return rows


def _rows_by_sensor(frame: pd.DataFrame, header: Header) -> list[tuple[list[str], np.ndarray]]:
    """Which sensors were sampled together, and which rows are theirs.

    A file of several sensors may have a row for each time at which any gave a value.
    """
    filled = frame.notna().to_numpy()
    present = {quantity: filled[:, list(columns)].any(1) for quantity, columns in header.sensors.items()}
    either, both = np.any(list(present.values()), 0), np.all(list(present.values()), 0)
    clocks = {index for index, _ in header.clocks.values()}
    apart = (either & ~both).sum() > _OWN_ROWS_SHARE * either.sum()
    if all(rows.any() for rows in present.values()) and (apart or len(clocks) > 1):
        return [([quantity], rows) for quantity, rows in present.items()]
    others = np.delete(filled, list(clocks), axis=1)
    if (~either).mean() <= _OWN_ROWS_SHARE:
        others = others[:, ~others[either].all(0)]  # A counter or a label is in the rows of lost samples too.
    return [(list(present), either | ~others.any(1))]


def _unit(path: Path, quantity: str, header: Header) -> str | None:
    units = sorted({column.unit for column in header.sensors[quantity].values() if column.unit})
    if len(units) > 1:
        raise InputError(f"{path} gives one sensor's axes different units: {' and '.join(units)}")
    return units[0] if units else None


def _clock(path: Path, frame: pd.DataFrame, header: Header, sensor: str, decimal: str) -> Clock | None:
    if sensor not in header.clocks or frame.empty:
        return None
    index, column = header.clocks[sensor]
    clock = Clock(header.titles[index], column, numbers(frame[index].head(1000), decimal))
    if np.isnan(clock.values).mean() > 0.5 and frame[index].dtype.kind not in "iuf":
        seconds, origin_s = clock_seconds(frame[index])
        clock = Clock(clock.title, replace(column, unit="s"), seconds, origin_s)
    else:
        clock = replace(clock, values=numbers(frame[index], decimal))
    known = clock.values[np.isfinite(clock.values)]
    if not len(known) and column.doubt <= 0:
        raise _no_numbers(path, column, frame[index])
    # Small whole numbers with no title may be what is left of a longer table's row numbers.
    is_index = clock.column == UNNAMED_CLOCK and (known % 1 == 0).all() and (known < 1e9).all()
    return clock if len(known) and not is_index else None


def _no_numbers(path: Path, column: Column, text: pd.Series) -> InputError:
    first = next((f", which starts with {str(cell)!r}" for cell in text.dropna()), "")
    return InputError(f"{path} has no numbers in its {column.channel} column{first}")
