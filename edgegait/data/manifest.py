"""The rows of a manifest, which says whose each recording is."""

import csv
import io
import re
from pathlib import Path

from edgegait.data.header import cells
from edgegait.data.storage import read_text
from edgegait.errors import InputError

MANIFEST = "manifest.csv"
_FIELDS = ("file", "subject", "activity", "session")
# What spreadsheets and exports write for a missing value. NA and Nan may be a person, but are no session.
_NO_VALUE = re.compile(r"#[A-Z][A-Z/0]+[!?]|#N/A|NaN|(?i:n/a|null)")
_NO_SESSION = re.compile(r"(?i)nan?|none|[-+]?inf(inity)?|[-?]")


def read_manifest(manifest: Path) -> list[dict[str, str]]:
    """Each row has every field."""
    lines = read_text(manifest).rstrip("\x1a").splitlines()
    for number, line in enumerate(lines):
        for separator in ",;\t|":
            titles = [title.lower() for title in cells(line, separator)]
            if {"file", "subject"} <= set(titles):
                return _rows(manifest, titles, "\n".join(lines[number + 1 :]), separator)
    raise InputError(f"{manifest} needs a header with the columns file and subject, and may add activity and session")


def _rows(manifest: Path, titles: list[str], body: str, separator: str) -> list[dict[str, str]]:
    try:
        given = list(csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"cannot read {manifest}: {error}") from error
    rows = []
    for values in (row for row in given if "".join(row).strip()):
        if "".join(values[len(titles) :]).strip():
            raise InputError(f"{manifest} has more cells than titles in {separator.join(values)!r}; quote its names")
        row = {"session": "" if "session" in titles else "1"} | dict(zip(titles, values, strict=False))
        rows.append({field: _value(field, row.get(field, "").strip()) for field in _FIELDS})
        # Letters that were lost could be all that tells two people apart.
        if lost := [text for text in rows[-1].values() if "\ufffd" in text or "??" in text]:
            raise InputError(f"{manifest} is not in UTF-8, so {lost[0]!r} has lost letters; save it as CSV UTF-8")
    return rows


def _value(field: str, text: str) -> str:
    is_missing = _NO_VALUE.fullmatch(text) or (field == "session" and _NO_SESSION.fullmatch(text))
    return "" if is_missing else text
