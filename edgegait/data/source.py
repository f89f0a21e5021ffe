"""The data that a model is compiled against: the recordings that its spec names, or what the user gives."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from natsort import natsorted

from edgegait.data.archive import as_samples, read_arrays
from edgegait.data.dataset import DEFAULT_RATE_HZ, read_dataset
from edgegait.data.folder import find_entries, fingerprint, is_kind_of, of_activity
from edgegait.data.splits import Samples, Splits, by_people, hold_out_validation, one_against_rest, split
from edgegait.errors import InputError
from edgegait.ir import Shape
from edgegait.spec import DataSource, Label, Spec, Windowing

_CHANNELS = 6


class MissingData(InputError):
    """The recordings that a model was trained on have moved or changed."""


def load_splits(spec: Spec, model_path: Path | None, data_path: Path | None, input_shape: Shape) -> Splits | None:
    """Samples shaped as the model's input, and split as in its training. None if there is no data to look for."""
    path = data_path or _trained_on(spec, model_path)
    if path is None:
        return None
    load = _from_archive if path.suffix.lower() == ".npz" else _from_recordings
    splits = load(spec, path, tuple(input_shape))
    if not (len(splits.train) and len(splits.validation) and len(splits.test)):
        raise InputError(f"{path} has too few samples to divide into training, validation and test data")
    return splits


def split_as(source: DataSource, samples: Samples, labels: tuple[Label, ...]) -> Splits:
    """The splits that `source` describes. Training and compiling both come through here, so they cannot differ."""
    people = (
        None if source.fold is None or samples.subject is None else by_people(samples, labels, source.fold, source.seed)
    )
    if people and source.owner is None:
        return replace(people, synthetic=source.synthetic)
    splits = split(samples, labels, source.split, source.seed, source.validation)
    if source.owner is not None:
        if source.owner not in samples.subjects or len(samples.subjects) < 2:
            found = ", ".join(samples.subjects) or "none"
            raise InputError(f"authentication needs {source.owner} and other people, but the subjects are: {found}")
        splits = one_against_rest(splits, source.owner, source.seed, people.test.subjects if people else None)
    return replace(splits, synthetic=source.synthetic)


def _trained_on(spec: Spec, model_path: Path | None) -> Path | None:
    if spec.data is None or model_path is None:
        return None
    path = (model_path.resolve().parent / spec.data.path).resolve()
    remedy = "pass --data with the recordings to use"
    if not path.exists():
        raise MissingData(f"the training data of {model_path} is no longer at {path}; {remedy}")
    try:
        unchanged = fingerprint(of_activity(find_entries(path)[0], spec.data.activity)) == spec.data.fingerprint
    except (InputError, OSError):
        unchanged = False
    if not unchanged:
        raise MissingData(f"the recordings in {path} have changed since {model_path} was trained; {remedy}, or retrain")
    return path


def _from_recordings(spec: Spec, path: Path, shape: Shape) -> Splits:
    source = spec.data or DataSource(path="", fingerprint="")
    dataset = read_dataset(path, source.reading, spec.windowing or _windowing_for(shape), source.activity)
    windows = replace(dataset.windows, x=_shaped(path, dataset.windows.x, shape, is_windows=True))
    if spec.labels and set(spec.labels) != set(range(len(dataset.subjects))):
        windows = replace(windows, y=windows.subject)
    (windows,), labels = _labelled(spec, path, [windows], tuple(dataset.subjects))
    splits = split_as(source.model_copy(update={"synthetic": dataset.synthetic}), windows, labels)
    if spec.data and fingerprint(dataset.entries) != spec.data.fingerprint:
        return replace(splits, description=f"{splits.description}, of recordings that differ from the training data")
    return splits


def _from_archive(spec: Spec, path: Path, shape: Shape) -> Splits:
    arrays = read_arrays(path)
    if spec.windowing and (rate_hz := arrays.get("rate_hz", spec.windowing.rate_hz)) != spec.windowing.rate_hz:
        raise InputError(f"{path} holds windows at {rate_hz} Hz, but the model takes {spec.windowing.rate_hz:g} Hz")
    parts = [as_samples(path, arrays, suffix) for suffix in ("", "_test") if f"x{suffix}" in arrays]
    parts = [replace(part, x=_shaped(path, part.x, shape, is_windows="rate_hz" in arrays)) for part in parts]
    if spec.data and len(parts) == 1 and parts[0].subject is not None:
        parts = [replace(parts[0], y=parts[0].subject)]
    if spec.data and spec.data.activity and parts[0].activity is not None:
        parts[0] = parts[0][[is_kind_of(activity, spec.data.activity) for activity in parts[0].activity]]
    parts, labels = _labelled(spec, path, parts, tuple(np.ravel(arrays.get("labels", ())).tolist()))
    samples, synthetic = parts[0], bool(np.any(arrays.get("synthetic", False)))
    grouped = any(name in samples.arrays for name in ("session", "recording", "start"))
    source = spec.data or DataSource(path="", fingerprint="")
    if samples.subject is None or len(parts) == 2:
        source = source.model_copy(update={"owner": None})
    source = source.model_copy(update={"synthetic": synthetic} | ({} if grouped else {"split": "random"}))
    if len(parts) == 1:
        return split_as(source, samples, labels)
    train, validation = hold_out_validation(samples, source.split, source.seed, source.validation)
    return Splits(train, validation, parts[1], labels, f"x_test of {path.name}", synthetic)


def _windowing_for(shape: Shape) -> Windowing:
    """For a stranger's model: as many samples as it takes, at the usual rate."""
    if math.prod(shape) % _CHANNELS or _CHANNELS not in shape:
        raise InputError(f"recordings give windows of [time, 6], but the model takes {list(shape)}; pass an .npz")
    length = math.prod(shape) // _CHANNELS
    return Windowing(rate_hz=DEFAULT_RATE_HZ, window_samples=length, hop_samples=max(1, length // 2))


def _shaped(path: Path, x: np.ndarray, shape: Shape, is_windows: bool) -> np.ndarray:
    """Axes of length 1 may differ. Only our own windows, whose layout is known, are ever transposed."""
    given, wanted = ([size for size in sizes if size != 1] for sizes in (x.shape[1:], shape))
    if given == wanted:
        return x.reshape(len(x), *shape)
    if is_windows and given[::-1] == wanted:
        return x.transpose(0, 2, 1).reshape(len(x), *shape)
    raise InputError(f"the samples in {path} have shape {list(x.shape[1:])}, but the model takes {list(shape)}")


def _labelled(
    spec: Spec, path: Path, parts: list[Samples], names: tuple[Label, ...]
) -> tuple[list[Samples], tuple[Label, ...]]:
    """Turn each `y` into indices of the labels: the model's own, or else the data's `names`."""
    given = [part.y for part in parts if part.y is not None]
    if not given or (spec.data and spec.data.owner is not None and parts[0].y is parts[0].subject):
        return parts, spec.labels or names
    if spec.task == "regress" or not all(map(_holds_classes, given)):
        return [part if part.y is None else replace(part, y=part.y.astype(np.float32)) for part in parts], ()
    classes = [None if part.y is None else _classes(part.y) for part in parts]
    seen = natsorted({label for y in classes if y is not None for label in np.unique(y).tolist()})
    are_indices = all(isinstance(label, int) and label >= 0 for label in seen)
    labels = spec.labels or names or (() if are_indices else tuple(sorted(seen)))
    if set(seen) <= set(labels):
        index = {label: number for number, label in enumerate(labels)}
    elif are_indices and (not labels or seen[-1] < len(labels)):
        index = {label: label for label in seen}
    else:
        unknown = ", ".join(str(label) for label in seen if label not in labels)
        raise InputError(f"{path} has labels that the model does not know: {unknown}")
    indices = [None if y is None else np.array([index[label] for label in y.tolist()]) for y in classes]
    return [replace(part, y=y) for part, y in zip(parts, indices, strict=True)], labels


def _holds_classes(y: np.ndarray) -> bool:
    if y.size > len(y):
        return y.ndim == 2 and bool(np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())  # One-hot.
    return y.dtype.kind != "f" or bool((y == y.round()).all())


def _classes(y: np.ndarray) -> np.ndarray:
    if y.size > len(y):
        return y.argmax(1)
    return y.ravel().astype(str if y.dtype.kind in "SU" else np.int64)
