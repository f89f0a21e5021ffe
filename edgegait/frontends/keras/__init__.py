"""The Keras front end. It needs the `keras` extra, which brings TensorFlow."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgegait.errors import InputError
from edgegait.ir import Shape
from edgegait.model import Model


def load(path: Path, *, trust: bool = False, input_shape: Shape | None = None) -> Model:
    if not find_spec("tensorflow"):
        raise InputError("reading Keras files needs TensorFlow: pip install 'edgegait[keras]'")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It announces itself whatever the level.
    if path.is_dir():
        from edgegait.frontends.keras import saved_model

        return saved_model.load(path, trust, input_shape)

    from edgegait.frontends.keras import files

    return from_model(files.read(path, trust), input_shape)


def from_model(model: Any, input_shape: Shape | None = None) -> Model:
    from edgegait.frontends.keras.importer import to_model

    return to_model(model, input_shape)
