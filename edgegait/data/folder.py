"""Finding recordings, and whose they are: from their names, or from a manifest."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted

from edgegait.data.grouping import Group, group_files
from edgegait.data.manifest import MANIFEST, read_manifest
from edgegait.data.names import Name, composed, may_hide_a_person, parse_name, slug
from edgegait.data.sessions import number_sessions
from edgegait.data.storage import is_container, is_table, members, read_bytes, stem, walk
from edgegait.errors import InputError

SYNTHETIC_MARK = "SYNTHETIC.txt"  # A folder that holds this file is called synthetic wherever it shows.

LeftOut = dict[str, list[str]]  # The names of the files that are not read, by the reason.


@dataclass(frozen=True)
class Entry:
    name: str  # Its path within the data folder.
    files: tuple[Path, ...]  # One, or the accelerometer's and the gyroscope's.
    subject: str
    activity: str = ""
    session: int = 1


def find_entries(path: Path) -> tuple[list[Entry], LeftOut]:
    """The recordings at `path`, in a fixed order, and every other file there."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() and path.name.lower() != MANIFEST and not is_container(path):
        return _from_names(path.parent, [Group(path, (path,), parse_name(stem(path)))])[0], {}
    if is_container(path) and not members(path):
        raise InputError(f"{path} is empty")
    root = path if path.is_dir() or is_container(path) else path.parent
    files = [file for file in walk(root) if file.name != SYNTHETIC_MARK]
    manifest = _manifest_among(root, files)
    groups = group_files(root, [file for file in files if file != manifest])
    if manifest:
        entries = _from_manifest(manifest, groups, files)
        reasons = {file: "not in the manifest" for group in groups for file in group.files}
    else:
        entries, reasons = _from_names(root, groups)
    if not entries:
        raise InputError(f"{manifest} lists no recordings" if manifest else _why_none(root, files))
    read = {manifest, *(file for entry in entries for file in entry.files)}
    left_out: LeftOut = {}
    for file in files:
        if file not in read:
            reason = reasons.get(file, "no recording of the accelerometer and gyroscope")
            left_out.setdefault(f"{reason}, so left out", []).append(_relative(root, file))
    return natsorted(_spelled_alike(entries), key=lambda entry: entry.name), left_out


def is_kind_of(activity: str, wanted: str) -> bool:
    """Both "stairs" and "stairs-slow" are kinds of "stairs"."""
    return f"{activity}-".startswith(f"{slug(wanted)}-")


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


def _relative(root: Path, path: Path) -> str:
    return composed(path.relative_to(root).as_posix() if path != root else root.resolve().name)


def _manifest_among(root: Path, files: list[Path]) -> Path | None:
    """At the top, which in an archive may be a folder that holds all the rest."""
    for manifest in (file for file in files if file.name.lower() == MANIFEST):
        if manifest.parent == root or all(file.is_relative_to(manifest.parent) for file in files):
            return manifest
    return None


def _why_none(root: Path, files: list[Path]) -> str:
    for file in files:
        if is_container(file):
            members(file)  # Raises the reason why it does not open.
        elif is_table(file):
            read_bytes(file)
    held = ", ".join(_relative(root, file) for file in files[:5]) or "nothing"
    return f"{root} holds no recordings (tables of samples in .csv, .tsv, .txt, .gz, .zip or .xlsx files), but {held}"


def _spelled_alike(entries: list[Entry]) -> list[Entry]:
    """Letter case, or the kind of space in a name, does not make another person."""

    def person(subject: str) -> str:
        return " ".join(composed(subject).lower().split())

    subjects = sorted((entry.subject for entry in entries), reverse=True)
    spelling = {person(subject): subject for subject in subjects}
    return [replace(entry, subject=spelling[person(entry.subject)]) for entry in entries]


def _from_names(root: Path, groups: list[Group]) -> tuple[list[Entry], dict[Path, str]]:
    """The entries, and why the files of any other group are not read."""
    groups, reasons = _without_copies(groups)
    if len(groups) == 1 and groups[0].name is None:
        name = _relative(root, groups[0].place)
        return [Entry(name, groups[0].files, stem(Path(name)))], reasons
    named = {group: group.name for group in groups if group.name}
    doubtful = may_hide_a_person(list(named.values()))
    for group in groups:
        if group.name in (None, doubtful):
            raise InputError(
                f"cannot tell whose recording {group.place} is: name it SUBJECT-ACTIVITY-SESSION, such as "
                f"P1-walk-2.csv or Anne Marie-walk-2.csv, or list the recordings in {root / MANIFEST}, "
                "with the columns file,subject,activity,session"
            )
    sessions = _sessions(root, list(named.values()))
    entries = [
        Entry(_relative(root, group.place), group.files, name.subject, slug(name.activity), sessions[name])
        for group, name in named.items()
    ]
    return entries, reasons


def _without_copies(groups: list[Group]) -> tuple[list[Group], dict[Path, str]]:
    """Archives and workbooks beside plain files are often their backups, or the downloads that they came from."""

    def label(name: Name) -> tuple[str, str, str]:
        return name.subject.lower(), slug(name.activity), name.session

    plain = [group for group in groups if group.is_plain]
    taken = {label(group.name) for group in plain if group.name}
    kept = []
    reasons: dict[Path, str] = {}
    for group in groups:
        if group.is_plain or not plain or (group.name and group.name.certainty and label(group.name) not in taken):
            kept.append(group)
        else:
            is_copy = group.name and label(group.name) in taken
            reason = "named as another recording is" if is_copy else "not named SUBJECT-ACTIVITY-SESSION"
            reasons |= dict.fromkeys(group.files, reason)
    return kept, reasons


def _sessions(root: Path, names: list[Name]) -> dict[Name, int]:
    """One subject's sessions may be numbers while another's are dates."""
    dated = {name.subject.lower() for name in names if not re.fullmatch(r"\d{0,7}", name.session)}
    numbers: dict[Name, int] = {}
    for is_dated in False, True:
        chosen = [name for name in names if (name.subject.lower() in dated) == is_dated]
        order = number_sessions(root, {name.session or "1" for name in chosen})
        numbers |= {name: order[name.session or "1"] for name in chosen}
    return numbers


def _from_manifest(manifest: Path, groups: list[Group], files: list[Path]) -> list[Entry]:
    folder = manifest.parent
    # A recording of two files may be listed by either, or by its folder.
    found: dict[str, tuple[Path, ...]] = {_relative(folder, file): (file,) for file in files}
    for group in groups:
        places = [place for place in (*group.files, group.place) if place.is_relative_to(folder)]
        found |= {_relative(folder, place): group.files for place in places}
    listed: dict[tuple[Path, ...], dict[str, str]] = {}
    for row in read_manifest(manifest):
        if not row["file"]:
            raise InputError(f"{manifest} has a row with no file, for the subject {row['subject']!r}")
        name = Path(row["file"].replace("\\", "/")).as_posix()
        chosen = (
            found.get(composed(name)) or found.get(unicodedata.normalize("NFKC", name)) or _elsewhere(manifest, name)
        )
        if not row["subject"] or not row["session"]:
            raise InputError(f"{manifest} lists {name!r} without a subject or session")
        if first := listed.get(chosen):
            if first["file"] == name or first | {"file": ""} != row | {"file": ""} or len(chosen) == 1:
                raise InputError(f"{manifest} lists {name!r} twice")
        else:
            listed[chosen] = row | {"file": name}
    sessions = number_sessions(manifest, {row["session"] for row in listed.values()})
    return [
        Entry(row["file"], chosen, row["subject"], slug(row["activity"]), sessions[row["session"]])
        for chosen, row in listed.items()
    ]


def _elsewhere(manifest: Path, name: str) -> tuple[Path, ...]:
    """A manifest may list what lies outside its folder."""
    path = manifest.parent / name
    if not path.exists():
        raise InputError(f"{manifest} lists {name!r}, which does not exist")
    if path.is_file() and not is_container(path):
        return (path,)
    groups = group_files(path, list(walk(path)))
    if len(groups) != 1:
        raise InputError(f"{manifest} lists {name!r}, which holds {len(groups)} recordings; list each by its path")
    return groups[0].files
