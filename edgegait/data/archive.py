"""Samples in an .npz file."""

import io
import zipfile
import zlib
from dataclasses import fields
from pathlib import Path

import numpy as np
from natsort import natsorted

from edgegait.data.dataset import Dataset
from edgegait.data.splits import Samples
from edgegait.errors import InputError

MAX_ARCHIVE_BYTES = 8 << 30  # Unpacked.


def export(dataset: Dataset) -> bytes:
    file = io.BytesIO()
    about = {"labels": dataset.subjects, "rate_hz": dataset.windowing.rate_hz, "synthetic": dataset.synthetic}
    np.savez(file, **dataset.windows.arrays, **about, format_version=1)  # type: ignore[arg-type]
    return file.getvalue()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array that has a meaning here, by its name in lower case."""
    known = {field.name for field in fields(Samples)} | {"x_test", "y_test", "labels", "rate_hz", "synthetic"}
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.infolist()) > MAX_ARCHIVE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as archive:
            names = {name.lower().removesuffix("_train"): name for name in archive.files}
            if "x" not in names:
                raise InputError(f"{path} has no array named x; it holds: {', '.join(archive.files) or 'nothing'}")
            return {key: np.asarray(archive[name]) for key, name in names.items() if key in known}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays: {error}") from error


def as_samples(path: Path, arrays: dict[str, np.ndarray], suffix: str = "") -> Samples:
    """The arrays whose names end in `suffix`, checked against each other."""
    found = {field.name: arrays[field.name + suffix] for field in fields(Samples) if field.name + suffix in arrays}
    x = found["x"]
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"{path}: x{suffix} must hold numbers, samples first, but is {x.dtype} of shape {x.shape}")
    for name, array in found.items():
        if array.shape[:1] != x.shape[:1] or (name not in ("x", "y") and array.ndim != 1):
            raise InputError(f"{path}: x{suffix} has {len(x):,} samples, but {name}{suffix} has shape {array.shape}")
        if array.dtype.kind == "f" and (bad := ~np.isfinite(array).reshape(len(x), -1).all(1)).any():
            raise InputError(
                f"{path}: {name}{suffix} holds NaN or infinity in {bad.sum():,} samples, first at index {bad.argmax()}"
            )
    if "start" in found and found["start"].dtype.kind not in "iuf":
        raise InputError(f"{path}: start must hold numbers")
    if "session" in found and found["session"].dtype.kind not in "iuf":
        order = natsorted(np.unique(found["session"]).tolist())
        found["session"] = np.array([order.index(session) + 1 for session in found["session"].tolist()])
    if "subject" in found:
        found["subject"] = found["subject"].astype(str)
    return Samples(**found | {"x": x.astype(np.float32, copy=False)})
