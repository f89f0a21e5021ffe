"""The bytes and text of a file, which may be compressed or lie in an archive.

An archive's members and a workbook's sheets have paths below it: `walks.zip/P1-walk-1.csv`, `P1-walk-2.xlsx/Sheet1`.
"""

import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from edgegait.errors import InputError

MAX_FILE_BYTES = 1 << 30
PLAIN_SUFFIXES = (".csv", ".tsv")
_CONTAINER_SUFFIXES = (".zip", ".xlsx")
_SUFFIX = re.compile(r"(\.(csv|tsv|txt))?\.gz$|\.(csv|tsv|txt|zip|xlsx)$", re.IGNORECASE)
_HIDDEN = (".", "~$", "__MACOSX")


def stem(path: Path) -> str:
    """Unlike `Path.stem`, this keeps the end of a folder's name such as `P1-walk-28.01.2025`."""
    return _SUFFIX.sub("", path.name)


def is_container(path: Path) -> bool:
    return path.suffix.lower() in _CONTAINER_SUFFIXES and not path.is_dir()


def is_table(path: Path) -> bool:
    return _is_sheet(path) or (stem(path) != path.name and not is_container(path))


def container_of(path: Path) -> Path | None:
    return next(filter(is_container, path.parents), None)


def on_disk(path: Path) -> Path:
    """The file itself, or the archive that holds it."""
    container = container_of(path)
    return on_disk(container) if container else path


def members(container: Path) -> list[Path]:
    with _reading(container):
        if container.suffix.lower() == ".xlsx":
            import pandas as pd

            with pd.ExcelFile(io.BytesIO(read_bytes(container)), engine="openpyxl") as workbook:
                return [container / str(sheet) for sheet in workbook.sheet_names]
        with zipfile.ZipFile(container) as archive:
            names = [Path(info.filename) for info in archive.infolist() if not info.is_dir()]
    visible = [name for name in names if not any(part.startswith((*_HIDDEN, "/")) for part in name.parts)]
    return sorted({container / name for name in visible})


def walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file that is not hidden, with an archive's members in its place. A damaged archive is one file."""
    if path.is_dir():
        if not any(folder.is_relative_to(path.resolve()) for folder in above):
            for child in sorted(path.iterdir()):
                if not child.name.startswith(_HIDDEN):
                    yield from walk(child, (*above, path.resolve()))
    elif is_container(path):
        try:
            inside = members(path)
        except InputError:
            inside = []
        for member in inside:
            yield from walk(member) if member.suffix.lower() == ".xlsx" else [member]
        yield from [] if inside else [path]
    else:
        yield path


def read_bytes(path: Path) -> bytes:
    """What is stored, unpacked. A sheet has no bytes of its own, so it gives its workbook's."""
    if _is_sheet(path):
        return read_bytes(path.parent)
    with _reading(path):
        if container := container_of(path):
            with zipfile.ZipFile(container) as archive:
                info = archive.getinfo(path.relative_to(container).as_posix())
                _check_size(path, info.file_size)
                content = archive.read(info)
        else:
            _check_size(path, path.stat().st_size)
            content = path.read_bytes()
        if path.suffix.lower() == ".gz":
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
            _check_size(path, len(content))
    return content


def read_text(path: Path, sheet_rows: int | None = None) -> str:
    """A sheet comes as CSV, and `sheet_rows` saves reading all of it."""
    content = read_bytes(path)
    if not _is_sheet(path):
        return webencodings.decode(content, "utf-8")[0]
    import pandas as pd

    with _reading(path):
        sheet = pd.read_excel(io.BytesIO(content), path.name, header=None, nrows=sheet_rows, na_filter=False)
    return sheet.to_csv(header=False, index=False)


def _is_sheet(path: Path) -> bool:
    return path.parent.suffix.lower() == ".xlsx" and is_container(path.parent)


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which are not read.
            yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        ArithmeticError,
        EOFError,
        LookupError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"cannot unpack {path}: {error}") from error
