"""The board, as far as it can be had without one: cross-compiler, emulator, cycle model and target files."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Listing the targets should not load the emulator.
    if name in ("measure", "Measurement"):
        return getattr(import_module(f"{__name__}.measurement"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
