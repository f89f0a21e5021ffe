"""Finding a file's header, and choosing the columns to read."""

import csv
import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from edgegait.data.columns import SENSORS, Column, parse_columns, recognise, unit_of
from edgegait.data.names import sensor_in
from edgegait.errors import InputError

SEPARATORS = ",;\t| "
WITHIN_LINES = 1000
UNNAMED_CLOCK = Column("time", "", None, doubt=9)
_BARE_AXIS = re.compile(r"(?i)[xyz]([-_ ]?axis)? ?([(\[].*)?")
_NUMBER = re.compile(r"[-+−(]?[.,]?\d[-+\d.,:eE)]*")

_Candidate = tuple[int, str, list[str], dict[int, Column]]  # A line's number, separator, titles and their meanings.


@dataclass(frozen=True)
class Header:
    first_sample_line: int
    separator: str
    titles: list[str]
    sensors: dict[str, dict[int, Column]]  # Each sensor's three columns by position, in the order x, y, z.
    clocks: dict[str, tuple[int, Column]]  # By sensor. Empty if the file has no times.
    notes: list[str]


def cells(line: str, separator: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return []


def find_header(path: Path, lines: list[str], sensor: str | None, columns: str | None = None) -> Header:
    """The line and separator that name every axis of both sensors, or only of `sensor`."""
    mapping = parse_columns(unicodedata.normalize("NFKC", columns)) if columns else []
    mapping = [(column, title) for column, title in mapping if sensor is None or column.quantity in (sensor, "time")]
    wanted = [sensor] if sensor else list(SENSORS)
    nearest: tuple[list[str], dict[int, Column]] = ([], {})
    candidates: list[_Candidate] = []
    for number, line in enumerate(lines[:WITHIN_LINES]):
        if candidates and _is_samples(line, candidates[-1]):
            break
        if not mapping and not re.search(r"[^\W\d_eE]", line):
            continue  # Only numbers.
        for separator in SEPARATORS:
            titles = _titles(lines, number, separator)
            found = _meanings(titles, sensor, mapping)
            axes = {column.channel for column in found.values() if column.quantity != "time"}
            nearest = max(nearest, (titles, found), key=lambda each: len(each[1]))
            if all(sum(axis.startswith(quantity) for axis in axes) >= 3 for quantity in wanted):
                candidates.append((number, separator, titles, found))
                break
    if not candidates:
        raise InputError(f"{path} {_why_not(*nearest, wanted, mapping)}")
    # A preamble may list the channels too.
    number, separator, titles, found = max(candidates[::-1], key=lambda each: len(each[3]))
    first = number + (not _holds_numbers(titles, found))
    for line in lines[first : first + 3]:
        row = cells(line, separator)
        if _holds_numbers(row, found):
            break
        found = {index: _with_unit(column, row[index : index + 1]) for index, column in found.items()}
        first += 1
    sensors = {quantity: _axes(path, titles, found, quantity) for quantity in wanted}
    notes = [f"no column is titled {title!r}, as --columns says" for title in _absent(titles, mapping)]
    return Header(first, separator, titles, _in_axis_order(sensors, notes), _clocks(titles, found, wanted), notes)


def _titles(lines: list[str], number: int, separator: str) -> list[str]:
    """Those of a line, completed by the sensors' names if it has only axes and they stand above it."""
    if separator == " ":
        return _spaced_titles(lines[number], lines[number + 1 : number + 2])
    titles, above = cells(lines[number], separator), cells(lines[number - 1], separator) if number else []
    pairs = list(zip_longest(above[: len(titles)], titles, fillvalue=""))
    if not any(sensor_in(heading) and _BARE_AXIS.fullmatch(title) for heading, title in pairs[1:]):
        return titles
    completed, heading = [], ""
    for own, title in pairs:
        heading = own or heading  # A merged cell has its text in its first column.
        completed.append(_with_axis(heading, title) if _BARE_AXIS.fullmatch(title) else title or own)
    return completed


def _with_axis(heading: str, axis: str) -> str:
    name, *unit = re.split(r"(?=[(\[])", heading, maxsplit=1)
    return " ".join([name.strip(), axis, *unit])


def _spaced_titles(line: str, below: list[str]) -> list[str]:
    """Titles may hold spaces too, or follow a comment's mark. The line below shows how many there are."""
    words = cells(line, " ")
    if any(line.count(other) > 1 for other in SEPARATORS.strip(" ")):
        return []
    text = line.lstrip("#%/ ").rstrip()
    readings = words, re.split(r" +(?![ (\[])", text), re.split(r"  +", text)
    return next((titles for titles in readings for row in below if len(titles) == len(cells(row, " "))), words)


def _is_samples(line: str, header: _Candidate) -> bool:
    _, separator, _, found = header
    row = cells(line, separator)
    return len(row) > max(found) and _holds_numbers(row, found)


def _holds_numbers(row: list[str], found: dict[int, Column]) -> bool:
    return any(_NUMBER.fullmatch(row[index]) for index in found if index < len(row))


def _with_unit(column: Column, cell: list[str]) -> Column:
    return replace(column, unit=column.unit or unit_of(column.quantity, "".join(cell)))


def _position(titles: list[str], title: str) -> int | None:
    """Of the column with this title, whose bracketed unit may be left out, or with this number."""
    for spellings in titles, [re.split(r"[(\[]", each)[0].strip() for each in titles]:
        if title.lower() in (lowered := [each.lower() for each in spellings]) and not title.isdecimal():
            return lowered.index(title.lower())
    return int(title) - 1 if title.isdecimal() and 0 < int(title) <= len(titles) else None


def _absent(titles: list[str], mapping: list[tuple[Column, str]]) -> list[str]:
    return [title for _, title in mapping if _position(titles, title) is None]


def _meanings(titles: list[str], sensor: str | None, mapping: list[tuple[Column, str]]) -> dict[int, Column]:
    found = {index: column for index, title in enumerate(titles) if (column := recognise(title[:200], sensor))}
    for column, title in mapping:
        if (index := _position(titles, title)) is not None:
            found[index] = _with_unit(column, re.findall(r"[(\[].*", titles[index]))
            if found[index].unit is None and (own := recognise(titles[index])) and own.quantity == column.quantity:
                found[index] = replace(column, unit=own.unit)
    return found


def _axes(path: Path, titles: list[str], found: dict[int, Column], quantity: str) -> dict[int, Column]:
    """The three columns that most surely hold a sensor, in the file's order."""
    candidates = {index: column for index, column in found.items() if column.quantity == quantity}
    best: dict[str, int] = {}
    for column in sorted(candidates.values(), key=lambda column: column.doubt):
        if len(best) < 3 or column.doubt == max(best.values()):
            best.setdefault(column.axis, column.doubt)
    chosen = {index: column for index, column in candidates.items() if best.get(column.axis) == column.doubt}
    axes = [column.axis for column in chosen.values()]
    if len(chosen) > 3 or len({axis in "xyz" for axis in axes}) > 1:
        twice = ", ".join(sorted({f"{quantity}_{axis}" for axis in axes if axes.count(axis) > 1}))
        problem = f"more than one column for {twice}" if twice else f"no three axes for the {SENSORS[quantity]}"
        raise InputError(
            f"{path} has {problem}, among {', '.join(titles[index] for index in chosen)}; "
            f"choose with --columns {quantity}_x=TITLE,{quantity}_y=TITLE,{quantity}_z=TITLE"
        )
    return chosen


def _in_axis_order(sensors: dict[str, dict[int, Column]], notes: list[str]) -> dict[str, dict[int, Column]]:
    """Letters and numbers have an order. The body's axes take the one in which the file first gives them."""
    named = [column.axis for columns in sensors.values() for column in columns.values()]
    body = list(dict.fromkeys(axis for axis in named if axis not in "xyz0123"))
    if body:
        notes.append(f"the axes {', '.join(body)} are read as x, y, z")
    order = [*"xyz0123", *body]
    return {
        quantity: dict(sorted(columns.items(), key=lambda item: order.index(item[1].axis)))
        for quantity, columns in sensors.items()
    }


def _clocks(titles: list[str], found: dict[int, Column], wanted: list[str]) -> dict[str, tuple[int, Column]]:
    clocks = [(index, column) for index, column in found.items() if column.quantity == "time"]
    if 0 not in found and titles[0].lower() in ("", "unnamed: 0"):
        clocks.append((0, UNNAMED_CLOCK))  # As pandas writes its index.
    if not clocks:
        return {}
    surest = min(clocks, key=lambda clock: clock[1].doubt)
    own = {column.axis: (index, column) for index, column in clocks}
    if surest[1].doubt > 0 and all(quantity in own for quantity in wanted):
        return {quantity: own[quantity] for quantity in wanted}
    return dict.fromkeys(wanted, surest)


def _why_not(titles: list[str], found: dict[int, Column], wanted: list[str], mapping: list[tuple[Column, str]]) -> str:
    if titles and (absent := _absent(titles, mapping)):
        return f"has no column titled {absent[0]!r}, as --columns says; its titles are {', '.join(titles[:20])}"
    channels = {column.channel for column in found.values()} - {"time"}
    lacking = [quantity for quantity in wanted if sum(channel.startswith(quantity) for channel in channels) < 3]
    missing = ", ".join(
        name for quantity in lacking for axis in "xyz" if (name := f"{quantity}_{axis}") not in channels
    )
    remedy = "--columns CHANNEL=TITLE,... says which column is which, by title or number"
    if channels:
        present = [quantity for quantity in wanted if quantity not in lacking]
        alone = "".join(f"--channels {quantity} uses the {SENSORS[quantity]} alone, and " for quantity in present)
        return f"has no column for {missing}; {alone}{remedy}"
    if {column.axis for title in titles if (column := recognise(title[:200], "acc"))} >= set("xyz"):
        return (
            "holds the axes of one sensor, but a recording needs the accelerometer's and the gyroscope's; "
            "put the two files in a folder, under names that say which is which, and read the folder, "
            "or pass --channels acc if it is an accelerometer alone"
        )
    return f"has no header that names the columns {missing}; {remedy}"
