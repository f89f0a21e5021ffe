"""NAME_stream, and the functions that feed it."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from edgegait.backends.c import state, text
from edgegait.backends.c.kernels.movement import block_copy
from edgegait.backends.c.program import Stream
from edgegait.backends.c.streaming.hop import Hop, offers_window
from edgegait.backends.c.unit import BOTH, PORTABLE, TUNED, Unit
from edgegait.model import Model


@dataclass(frozen=True)
class _Buffer:
    """A field of the stream that holds samples."""

    name: str
    samples: int
    channels: int
    is_time_first: bool
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return self.samples * self.channels

    @property
    def sample_stride(self) -> int:
        return self.channels if self.is_time_first else 1

    @property
    def channel_stride(self) -> int:
        return 1 if self.is_time_first else self.samples


def describe(model: Model, hop: Hop | None) -> Stream | None:
    if not model.signature.windowing:
        return None
    if not hop:
        return Stream(has_window=True)
    return Stream(offers_window(model), tuple(hop.steps), state.size_bytes(hop.kept_rows))


def write(unit: Unit, model: Model, hop: Hop | None, context: dict[str, Any]) -> tuple[str, list[str]]:
    """Declarations for the header, and functions. `context` is that of the other public functions."""
    windowing, stream = model.signature.windowing, describe(model, hop)
    assert windowing and stream
    unit.layer, unit.calls = "stream", 1
    window = _Buffer("window", windowing.window_samples, len(windowing.channels), windowing.time_axis == "first")
    context = context | {
        "windowing": windowing,
        "window": stream.has_window and window,
        "shift_window": stream.has_window and _shift(unit, window, windowing.hop_samples),
        "hop": hop,
        "results": ", ".join(f"float *{each}" for each in context["outputs"]),
    }
    blocks = ["reset", "append", *["collect"] * stream.has_window]
    if hop:
        context |= _hop_context(unit, hop, window, windowing.hop_samples)
        blocks += ["take", "hop", *["catch_up"] * stream.has_window]
    functions = [unit.render(f"stream.{each}", **context) for each in (*blocks, "push", "push_int16")]
    return unit.render("stream.declarations", **context), functions


def _hop_context(unit: Unit, hop: Hop, window: _Buffer, hop_samples: int) -> dict[str, Any]:
    """The block holds the samples that the hop's steps read: the new ones if rows are kept, and otherwise all."""
    samples, conversion = hop_samples if hop.kept_rows else window.samples, hop.conversion
    in_runs = groupby(hop.steps, lambda each: not hop.kept_rows or each.nodes[-1] in hop.keeping)
    context: dict[str, Any] = {
        "block": _Buffer("block", samples, window.channels, window.is_time_first),
        "runs_of_steps": [(always, [each.statement for each in run]) for always, run in in_runs],
        "lead": -window.samples % samples,
    }
    if not conversion:
        return context
    block = _Buffer("block", samples, window.channels, conversion.is_time_first, conversion.node.output.dtype)
    return context | {
        "block": block,
        "load_block": _copier(unit, "load_block", block.size, block.dtype),
        "shift_block": _shift(unit, block, hop_samples),
    }


def _shift(unit: Unit, buffer: _Buffer, samples: int) -> str:
    """A statement that drops the oldest samples, unless that is all of them."""
    if samples >= buffer.samples:
        return ""
    dropped, field = samples * buffer.sample_stride, f"stream->{buffer.name}"
    return (
        f"{_copier(unit, f'shift_{buffer.name}', buffer.size - dropped, buffer.dtype)}({field} + {dropped}, {field});"
    )


def _copier(unit: Unit, purpose: str, count: int, dtype: str) -> str:
    """A function that copies values in rising order."""
    bodies = {BOTH: f"for (int i = 0; i < {count}; i++) y[i] = x[i];"}
    if unit.core.instruction_sets:
        unit.builds = TUNED
        bodies = {TUNED: f"{block_copy(unit, count * np.dtype(dtype).itemsize)}(x, y);", PORTABLE: bodies[BOTH]}
        unit.builds = BOTH
    parameters = f"const {text.c_type(dtype)} *x, {text.c_type(dtype)} *y"
    return unit.function(f"stream_{purpose}", lambda name: f"static void {name}({parameters})", bodies)
