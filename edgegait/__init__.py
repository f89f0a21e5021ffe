"""Compress trained models and compile them to tuned, measured Cortex-M4 code."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Importing the pipeline takes time that `edgegait --help` does not have.
    if name == "compile":
        return import_module("edgegait.pipeline").compile
    raise AttributeError(f"module 'edgegait' has no attribute {name!r}")
