"""Opening .keras and .h5 files. Their layers are examined before Keras builds anything."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.frontends import limits
from edgegait.frontends.keras.registry import rules
from edgegait.frontends.messages import NEEDS_TRUST

_MODELS = ("Functional", "Model", "Sequential", "InputLayer")
_HOLD_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_READ_FILES = ("IntegerLookup", "StringLookup", "TextVectorization")
_ARGUMENTS_OF_KERAS_2 = {
    "LSTM": "time_major",
    "GRU": "time_major",
    "DepthwiseConv1D": "groups",
    "DepthwiseConv2D": "groups",
    "Conv1DTranspose": "groups",
    "Conv2DTranspose": "groups",
    "SeparableConv1D": "groups kernel_initializer kernel_regularizer kernel_constraint",
    "SeparableConv2D": "groups kernel_initializer kernel_regularizer kernel_constraint",
}


def read(path: Path, trust: bool) -> Any:
    is_archive = zipfile.is_zipfile(path)
    _examine(_archive_config(path) if is_archive else _legacy_config(path), trust)
    classes = {} if is_archive else {name: _without(name, old.split()) for name, old in _ARGUMENTS_OF_KERAS_2.items()}
    with tempfile.TemporaryDirectory() as folder:
        # Keras goes by the suffix, in lower case.
        copy = shutil.copy(path, Path(folder, "model.keras" if is_archive else "model.h5"))
        with keras.StatelessScope(initialize_variables=False):  # Finds sizes that no weights back, unallocated.
            keras.saving.load_model(copy, classes, compile=False, safe_mode=not trust)
        return keras.saving.load_model(copy, classes, compile=False, safe_mode=not trust)


def _without(name: str, arguments: list[str]) -> type:
    """A layer class that ignores arguments which Keras 2 saved without using them."""
    base = getattr(keras.layers, name)

    def from_config(_: type, config: dict[str, Any]) -> Any:
        return base.from_config({key: value for key, value in config.items() if key not in arguments})

    return type(name, (base,), {"from_config": classmethod(from_config)})


def _check_weights(file: h5py.File) -> None:
    sizes = []

    def check(name: str, link: Any) -> None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise InputError(f"{name} refers to data elsewhere")
        if isinstance(item, h5py.Dataset):
            limits.check_shape(name, item.shape)
            sizes.append(item.nbytes)

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        check(name, link)
    limits.check_bytes("its weights", sum(sizes))


def _archive_config(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive, h5py.File(archive.open("model.weights.h5")) as file:
        _check_weights(file)
        return json.loads(archive.read("config.json"))


def _legacy_config(path: Path) -> Any:
    if not h5py.is_hdf5(path):
        raise InputError("it is not a Keras file, or it is cut short")
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise InputError("it holds weights but no model; save it with model.save, not model.save_weights")
        _check_weights(file)
        return json.loads(file.attrs["model_config"])


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Everything that Keras would build from a configuration."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


def _examine(config: Any, trust: bool) -> None:
    objects = list(_objects(config))
    limits.check_node_count(len(objects) // 10)  # A layer holds initializers, policies and tensors too.
    for entry in objects:
        if entry["class_name"] in (*_HOLD_CODE, "__lambda__") and not trust:
            raise InputError(f"it has a {entry['class_name'].strip('_')} layer, {NEEDS_TRUST}")
        if entry["class_name"] in _READ_FILES:
            raise UnsupportedError(_refusal(entry, "it works on text or categories", "save the model without it"))
        if isinstance(entry.get("config"), dict) and entry["config"].get("time_major"):
            raise UnsupportedError(_refusal(entry, "it is time-major", "train it with time_major=False"))
    nested = (entry["config"].get("layers", ()) for entry in objects if entry["class_name"] in _MODELS)
    layers = [config, *(layer for group in nested for layer in group)]
    unknown = [layer for layer in layers if layer["class_name"] not in (*rules(), *_MODELS, "Lambda")]
    if any(
        not hasattr(keras.layers, layer["class_name"]) and ".ops" not in str(layer.get("module")) for layer in unknown
    ):
        remedy = "export a SavedModel, or pass the live model to edgegait.compile"
        raise UnsupportedError(*(_refusal(layer, "edgegait has no such layer", remedy) for layer in unknown))


def _refusal(entry: dict[str, Any], reason: str, remedy: str) -> Refusal:
    return Refusal(str(entry["config"].get("name", "model")), entry["class_name"], reason, remedy)
