"""Which of a folder's files are recordings, and which of them belong together."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from edgegait.data.names import Name, names_another_sensor, parse_name, sensor_in
from edgegait.data.storage import PLAIN_SUFFIXES, container_of, is_container, is_table, stem
from edgegait.data.table import holds_samples, names_the_accelerometer


@dataclass(frozen=True)
class Group:
    place: Path  # Its file, or the folder or archive that holds nothing else to read.
    files: tuple[Path, ...]  # One, or the accelerometer's and the gyroscope's.
    name: Name | None

    @property
    def is_plain(self) -> bool:
        return all(map(_is_plain, self.files))


def group_files(root: Path, files: list[Path]) -> list[Group]:
    tables = [file for file in files if _is_plain(file) or (is_table(file) and holds_samples(file))]
    pairs = _pairs(root, tables) or _lone_accelerometers(tables)
    pairs += _alone_in_a_recordings_folder(tables, {pair[0].parent for pair in pairs})
    groups = [_pair_group(root, pair, pairs) for pair in pairs]
    paired = {file for pair in pairs for file in pair}
    beside_a_pair = {file.parent for file in paired}
    owned = {group.place for group in groups}
    for file in tables:
        name = parse_name(stem(file))
        is_companion = file.parent in beside_a_pair and (names_another_sensor(stem(file)) or sensor_in(stem(file)))
        # A recording's own folder also holds what its app adds, such as meta/device.csv.
        is_extra = not owned.isdisjoint(file.parents) and not (name and name.certainty == 3)
        if not (file in paired or is_companion or is_extra):
            groups.append(Group(file, (file,), name))
    return _named_after_containers(groups)


def _is_plain(file: Path) -> bool:
    return file.suffix.lower() in PLAIN_SUFFIXES and container_of(file) is None


def _pairs(root: Path, tables: list[Path]) -> list[tuple[Path, ...]]:
    """The files of two sensors whose paths differ only in the sensor, or that are a folder's only such files."""
    by_path: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    by_folder: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: {"acc": [], "gyro": []})
    for file in sorted(tables, key=lambda file: not _is_plain(file)):
        parts = [*file.relative_to(root).parts[:-1], stem(file)]
        for index in reversed(range(len(parts))):
            if found := sensor_in(parts[index]):
                by_path[*parts[:index], found[1].lower(), *parts[index + 1 :]].setdefault(found[0], file)
                if index == len(parts) - 1:
                    by_folder[file.parent][found[0]].append(file)
                break
    pairs = [(each["acc"], each["gyro"]) for each in by_path.values() if len(each) == 2]
    # Beside Accelerometer and Gyroscope, a pair such as AccelerometerUncalibrated is the same recording again.
    bare = {acc.parent for acc, _ in pairs if sensor_in(stem(acc)) == ("acc", "")}
    pairs = [(acc, gyro) for acc, gyro in pairs if acc.parent not in bare or not _rest(acc) or _own_name(acc)]
    for each in by_folder.values():
        if len(each["acc"]) == len(each["gyro"]) == 1:
            pair = each["acc"][0], each["gyro"][0]
            if pair not in pairs and not any(map(_own_name, pair)):
                pairs.append(pair)
    return list(pairs)


def _lone_accelerometers(tables: list[Path]) -> list[tuple[Path, ...]]:
    """The files that are named for that sensor, if none is for a gyroscope. They are named as pairs are."""
    named = {file: found for file in tables if (found := sensor_in(stem(file)))}
    if any(sensor != "acc" for sensor, _ in named.values()):
        return []
    bare = {file.parent for file, (_, rest) in named.items() if not rest}
    return [(file,) for file in named if file.parent not in bare or not _rest(file) or _own_name(file)]


def _alone_in_a_recordings_folder(tables: list[Path], taken: set[Path]) -> list[tuple[Path, ...]]:
    """Such as P1-walk-2/Inertial.csv, beside tables of other things. They too are named as pairs are."""
    by_folder = defaultdict(list)
    for file in tables:
        if file.parent not in taken and not is_container(file.parent):
            by_folder[file.parent].append(file)
    found: list[tuple[Path, ...]] = []
    for folder, files in by_folder.items():
        name = parse_name(folder.resolve().name)
        if name and name.certainty == 3 and not any(map(_own_name, files)):
            inertial = [
                file for file in files if not names_another_sensor(stem(file)) and names_the_accelerometer(file)
            ]
            found += [tuple(inertial)] if len(inertial) == 1 else []
    return found


def _rest(file: Path) -> str:
    return (sensor_in(stem(file)) or ("", stem(file)))[1]


def _own_name(file: Path) -> Name | None:
    """A sensor's file is often named after the device, which is no subject."""
    name = parse_name(_rest(file))
    return name if name and (name.certainty > 1 or (name.session.isdecimal() and len(name.session) < 4)) else None


def _pair_group(root: Path, pair: tuple[Path, ...], pairs: list[tuple[Path, ...]]) -> Group:
    folder, own = pair[0].parent, _own_name(pair[0])
    if folder == pair[-1].parent and sum(each[0].parent == folder for each in pairs) == 1:
        name = parse_name(stem(root.resolve() if folder == root else folder))
        if own is None or (name and name.certainty > own.certainty):
            return Group(folder, pair, name)
    return Group(pair[0], pair, own)


def _named_after_containers(groups: list[Group]) -> list[Group]:
    """An archive or workbook of one recording names it, unless what is inside has the better name."""
    inside: dict[Path | None, list[Group]] = defaultdict(list)
    for group in groups:
        inside[container_of(group.files[0])].append(group)
    named = []
    for container, held in inside.items():
        if container is None or len(held) > 1:
            named += held
            continue
        outer, inner = parse_name(stem(container)), held[0].name
        is_better = inner and inner.certainty > (outer.certainty if outer else 1)
        named.append(Group(container, held[0].files, inner if is_better else outer))
    return named
