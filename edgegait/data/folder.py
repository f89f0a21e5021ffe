"""Finding recordings, and whose they are: from their names, or from a manifest."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted

from edgegait.data.table import cells, read_bytes, read_text
from edgegait.errors import InputError

MANIFEST = "manifest.csv"
SYNTHETIC_MARK = "SYNTHETIC.txt"  # A folder that holds this file is called synthetic wherever it shows.
_SUFFIXES = (".csv", ".tsv")
_SENSOR_FILES = ("accelerometer", "gyroscope")
_NAME = re.compile(
    r"(?P<subject>[^\W_]+)[-_ ](?P<activity>[^\W\d_][-\w ]*?)(?:[-_ ](?i:session[-_ ]?|s)?(?P<session>\d{1,9}))?"
)


@dataclass(frozen=True)
class Entry:
    name: str  # Its path within the data folder.
    files: tuple[Path, ...]  # One, or the accelerometer's and the gyroscope's.
    subject: str
    activity: str = ""
    session: int = 1


def find_entries(path: Path) -> tuple[list[Entry], list[str]]:
    """The recordings at `path`, in a fixed order, and the names of the files that a manifest leaves out."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.name.lower() != MANIFEST:
        return [_from_name(path.name, (path,)) or Entry(path.name, (path,), path.stem)], []
    folder = path.parent if path.is_file() else path
    found = _find_files(folder)
    manifest = next((files[0] for name, files in found.items() if name.lower() == MANIFEST), None)
    if manifest:
        del found[manifest.name]
        entries = _from_manifest(manifest, found)
    else:
        entries = [_named_or_alone(folder, name, files, len(found) == 1) for name, files in found.items()]
    if not entries:
        raise InputError(f"{manifest} lists no recordings" if manifest else f"{path} holds no .csv recordings")
    # Letter case does not make another person.
    spelling = {entry.subject.casefold(): entry.subject for entry in sorted(entries, key=lambda e: e.subject)[::-1]}
    entries = [replace(entry, subject=spelling[entry.subject.casefold()]) for entry in entries]
    listed = {entry.files for entry in entries}
    return natsorted(entries, key=lambda e: e.name), [name for name, files in found.items() if files not in listed]


def is_kind_of(activity: str, wanted: str) -> bool:
    """Both "stairs" and "stairs-slow" are kinds of "stairs"."""
    return f"{activity}-".startswith(f"{_slug(wanted)}-")


def of_activity(entries: list[Entry], activity: str | None) -> list[Entry]:
    chosen = [entry for entry in entries if activity is None or is_kind_of(entry.activity, activity)]
    if not chosen:
        known = ", ".join(sorted({entry.activity for entry in entries} - {""})) or "none"
        raise InputError(f"no recording has the activity {activity!r}; the activities are: {known}")
    return chosen


def fingerprint(entries: list[Entry]) -> str:
    """Changes with the content or the labelling of any recording, but not with its line endings."""
    digest = hashlib.sha256()
    for entry in entries:
        digest.update(f"{entry.subject}\n{entry.activity}\n{entry.session}\n".encode())
        for path in entry.files:
            digest.update(read_bytes(path).replace(b"\r", b""))
    return digest.hexdigest()[:32]


def _find_files(folder: Path) -> dict[str, tuple[Path, ...]]:
    """Each recording's files. A folder with a file for each sensor is one recording, whatever else it holds."""
    found: dict[str, tuple[Path, ...]] = {}
    visible = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$", "__MACOSX"))]
    tables = [path for path in visible if path.suffix.lower() in _SUFFIXES and not path.is_dir()]
    by_stem = {path.stem.lower(): path for path in tables}
    if all(stem in by_stem for stem in _SENSOR_FILES):
        return {"": tuple(by_stem[stem] for stem in _SENSOR_FILES)}
    for path in visible:
        if path in tables:
            found[path.name] = (path,)
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            found |= {f"{path.name}/{name}".rstrip("/"): files for name, files in _find_files(path).items()}
    return found


def _slug(activity: str) -> str:
    return re.sub(r"[-_ ]+", "-", activity.strip().lower())


def _from_name(name: str, files: tuple[Path, ...]) -> Entry | None:
    parts = _NAME.fullmatch(Path(name).stem)
    return parts and Entry(name, files, parts["subject"], _slug(parts["activity"]), int(parts["session"] or 1))


def _named_or_alone(folder: Path, name: str, files: tuple[Path, ...], alone: bool) -> Entry:
    name = name or folder.resolve().name
    if entry := _from_name(name, files):
        return entry
    if alone:
        return Entry(name, files, Path(name).stem)
    raise InputError(
        f"cannot tell whose recording {folder / name} is: name it SUBJECT-ACTIVITY-SESSION.csv, such as "
        f"P1-walk-2.csv, or list the recordings in {folder / MANIFEST}, with the columns file,subject,activity,session"
    )


def _from_manifest(manifest: Path, found: dict[str, tuple[Path, ...]]) -> list[Entry]:
    rows = _manifest_rows(manifest)
    # Sessions that are not numbers, such as dates, are numbered in their natural order.
    sessions = natsorted({row["session"] for row in rows})
    numbered = all(re.fullmatch(r"\d{1,9}", session) for session in sessions)
    entries: dict[tuple[Path, ...], Entry] = {}
    for row in rows:
        name = Path(row["file"].replace("\\", "/")).as_posix()
        files = found.get(name, (manifest.parent / name,))
        if not row["subject"] or not row["session"] or not files[0].is_file() or files in entries:
            problem = "twice" if files in entries else "without a subject or session"
            raise InputError(
                f"{manifest} lists {name!r}{f' {problem}' if files[0].is_file() else ', which does not exist'}"
            )
        session = int(row["session"]) if numbered else sessions.index(row["session"]) + 1
        entries[files] = Entry(name, files, row["subject"], _slug(row["activity"]), session)
    return list(entries.values())


def _manifest_rows(manifest: Path) -> list[dict[str, str]]:
    lines = read_text(manifest).splitlines()
    for number, line in enumerate(lines):
        for separator in ",;\t":
            titles = [title.lower() for title in cells(line, separator)]
            if {"file", "subject"} <= set(titles):
                defaults = {"file": "", "subject": "", "activity": "", "session": "" if "session" in titles else "1"}
                rows = (cells(line, separator) for line in lines[number + 1 :])
                return [defaults | dict(zip(titles, row, strict=False)) for row in rows if any(row)]
    raise InputError(f"{manifest} needs a header with the columns file and subject, and may add activity and session")
