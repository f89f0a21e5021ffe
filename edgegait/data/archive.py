"""Samples in an .npz file."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from natsort import natsorted

from edgegait.data.dataset import Dataset
from edgegait.data.splits import Samples
from edgegait.errors import InputError

MAX_ARCHIVE_BYTES = 8 << 30  # Unpacked.
_HEADER_BYTES = 32
_ORIGINS = "subject", "session", "recording", "start", "activity"


def export(dataset: Dataset) -> bytes:
    file = io.BytesIO()
    about = {"labels": dataset.subjects, "rate_hz": dataset.windowing.rate_hz, "synthetic": dataset.synthetic}
    about["channels"] = dataset.windowing.channels
    np.savez(file, **dataset.windows.arrays, **about, format_version=1)  # type: ignore[arg-type]
    return file.getvalue()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array, by its name in lower case and without `_train`."""
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.infolist()) > MAX_ARCHIVE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB")
            names = list(_plain(packed))
        with np.load(path, allow_pickle=False) as archive:
            return {name.lower().removesuffix("_train"): _checked(archive[name]) for name in names}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError:
        raise
    except Exception as error:  # NumPy parses each header as Python, and meets damage with errors of every class.
        raise InputError(f"{path} is not an .npz file of plain arrays: {error}") from error


def _checked(array: np.ndarray) -> np.ndarray:
    """NumPy stores text as numbers, and fails only on reading one that is no character."""
    array = np.asarray(array)
    if array.dtype.kind == "U":
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return array


def _plain(archive: zipfile.ZipFile) -> Iterator[str]:
    """Objects would need unpickling. One that the model has no use for does no harm, so it is left unread."""
    for path in archive.namelist():
        name = path.removesuffix(".npy")
        with archive.open(path) as member:
            has_objects = b"|O" in member.read(_HEADER_BYTES)
        if not has_objects or re.fullmatch(r"[xy]\d*(_train|_test)?|labels", name.lower()):
            yield name


def require_one_each(path: Path, name: str, array: np.ndarray, counts: tuple[int, ...]) -> None:
    """A finite entry for each sample, or for each step of each sequence."""
    if array.shape[: len(counts)] != counts:
        held = f"{counts[0]:,} samples" if len(counts) == 1 else f"{counts[0]:,} sequences of {counts[1]:,} steps"
        raise InputError(f"{path}: x has {held}, but {name} has shape {array.shape}")
    if array.dtype.kind == "f" and (bad := ~np.isfinite(array).reshape(counts[0], -1).all(1)).any():
        raise InputError(
            f"{path}: {name} holds NaN or infinity in {bad.sum():,} samples, first at index {bad.argmax()}"
        )


def as_samples(
    path: Path, x: np.ndarray, arrays: dict[str, np.ndarray], suffix: str = "", *, allows_nan: bool = False
) -> Samples:
    """With the arrays that say where each sample comes from."""
    found = {name: arrays[name + suffix] for name in _ORIGINS if name + suffix in arrays}
    require_one_each(path, f"x{suffix}", np.where(np.isnan(x), 0, x) if allows_nan else x, x.shape[:1])
    for name, array in found.items():
        require_one_each(path, name + suffix, array, x.shape[:1])
        if array.ndim != 1:
            raise InputError(f"{path}: x{suffix} has {len(x):,} samples, but {name}{suffix} has shape {array.shape}")
    if "start" in found and found["start"].dtype.kind not in "iuf":
        raise InputError(f"{path}: start must hold numbers")
    if "session" in found and found["session"].dtype.kind not in "iuf":
        order = natsorted(np.unique(found["session"]).tolist())
        found["session"] = np.array([order.index(session) + 1 for session in found["session"].tolist()])
    if "subject" in found:
        found["subject"] = found["subject"].astype(str)
    return Samples(x, **found)
