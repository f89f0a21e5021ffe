"""One CSV file to columns of numbers, however it was saved."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import webencodings

from edgegait.data.columns import SENSORS, Column, recognise
from edgegait.errors import InputError

MAX_FILE_BYTES = 1 << 30
_HEADER_WITHIN_LINES = 100
_SEPARATORS = ",;\t| "
_ACCOUNTING_MINUS = re.compile(r"^\((.+)\)$|^(.+)-$")
_SERIAL_MONITOR_STAMP = re.compile(r"^[\d:.]+ -> ", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    values: np.ndarray  # [row, column], with NaN for a cell that holds no number.

    def of(self, quantity: str) -> tuple[np.ndarray, list[str | None]]:
        """The columns of "time", "acc" or "gyro", in axis order, and the unit that the header gives each."""
        chosen = [index for index, column in enumerate(self.columns) if column.quantity == quantity]
        return self.values[:, chosen], [self.columns[index].unit for index in chosen]


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    return webencodings.decode(read_bytes(path), "utf-8")[0]


def cells(line: str, separator: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return []


def read_table(path: Path, sensor: str | None = None) -> Table:
    """The time and sensor columns of a file that holds both sensors, or only `sensor`."""
    text = unicodedata.normalize("NFKC", read_text(path))
    lines = (_SERIAL_MONITOR_STAMP.sub("", text) if " -> " in text else text).rstrip("\x1a").splitlines()
    lines = [line for line in lines if line.strip(_SEPARATORS + '"')]
    if not lines:
        raise InputError(f"{path} is empty")
    header_line, separator, found = _find_header(path, lines, sensor)
    header, *body = lines[header_line:]
    if not body:
        raise InputError(f"{path} has a header but no samples")
    indices = sorted(found, key=lambda index: found[index].channel)
    columns = tuple(found[index] for index in indices)
    titles = cells(header, separator)
    try:
        values = np.loadtxt(body, delimiter=separator, comments=None, ndmin=2)
        if values.shape[1] == len(titles):
            return Table(columns, values[:, indices])
    except ValueError:
        pass  # Not plain numbers throughout, so it takes the slower way.
    return _parse(path, columns, _select(path, [cells(line, separator) for line in body], titles, indices))


def _find_header(path: Path, lines: list[str], sensor: str | None) -> tuple[int, str, dict[int, Column]]:
    """The line and separator that name the most channels, and those channels by position."""
    wanted = {f"{quantity}_{axis}" for quantity in ([sensor] if sensor else SENSORS) for axis in "xyz"}
    missing = wanted
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            titles = enumerate(cells(line, separator))
            found = {index: column for index, title in titles if (column := recognise(title, sensor))}
            channels = [column.channel for column in found.values()]
            missing = min(missing, wanted.difference(channels), key=len)
            if missing:
                continue
            if twice := sorted(channel for channel in wanted if channels.count(channel) > 1):
                raise InputError(f"{path} has more than one column for {', '.join(twice)}; remove or rename the others")
            spare_clocks = [index for index in found if found[index].channel == "time"][1:]
            return number, separator, {index: found[index] for index in found if index not in spare_clocks}
    if missing == wanted:
        raise InputError(f"{path} has no header that names the columns {', '.join(sorted(wanted))}")
    raise InputError(f"{path} has no column for {', '.join(sorted(missing))}")


def _select(path: Path, rows: list[list[str]], titles: list[str], indices: list[int]) -> list[list[str]]:
    """The wanted cells of each row. Those of a row with cells missing or to spare may be anything, so are blanked."""
    width = max(index for index, title in enumerate(titles) if title) + 1
    whole = [len(row) >= width and not any(row[len(titles) :]) for row in rows]
    if sum(whole) <= len(rows) / 2:
        raise InputError(
            f"{path} has {width} columns in its header but {len(rows[whole.index(False)])} in most rows; "
            "if its numbers have decimal commas, save it with semicolons"
        )
    return [[row[index] if is_whole else "" for index in indices] for row, is_whole in zip(rows, whole, strict=True)]


def _parse(path: Path, columns: tuple[Column, ...], rows: list[list[str]]) -> Table:
    texts = list(zip(*rows, strict=True))
    decimal, grouping = ",." if _has_decimal_commas(texts) else ".,"
    group = re.compile(rf"(?<=\d)[{grouping}' ](?=\d{{3}}(?!\d))")
    spelling = str.maketrans({decimal: ".", "−": "-"})

    def number(cell: str) -> float:
        try:
            return float(_ACCOUNTING_MINUS.sub(r"-\1\2", group.sub("", cell).translate(spelling)))
        except ValueError:
            return np.nan

    values = np.array([[number(cell) for cell in row] for row in rows])
    if columns[-1].channel == "time" and np.isnan(values[:, -1]).all():
        values[:, -1] = _clock_seconds(texts[-1])
        columns = (*columns[:-1], replace(columns[-1], unit="s"))
    for column, text, numbers in zip(columns, texts, values.T, strict=True):
        if np.isnan(numbers).all():
            raise InputError(f"{path} has no numbers in its {column.channel} column, which starts with {text[0]!r}")
    return Table(columns, values)


def _has_decimal_commas(texts: Sequence[Sequence[str]]) -> bool:
    """Whether more cells end in a comma and digits than in a point and digits, where that cannot be grouping."""
    sample = "\n".join(cell for column in texts for cell in column[:1000])
    marks = re.findall(r"([.,])(?:\d{1,2}|\d{4,})(?:[eE].*)?$", sample, re.MULTILINE)
    marks = marks or re.findall(r"\b0([.,])\d", sample)
    return marks.count(",") > marks.count(".")


def _clock_seconds(text: Sequence[str]) -> np.ndarray:
    """Seconds, from dates and times of day."""
    import pandas as pd

    stamps = pd.to_datetime(
        pd.Series(text).str.replace(r"(?<=\d),(?=\d)", ".", regex=True), errors="coerce", format="mixed", utc=True
    )
    return (stamps - stamps.min()).dt.total_seconds().to_numpy()
