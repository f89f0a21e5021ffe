"""Gathering what one output pixel of a convolution sees into a contiguous patch."""

import math

from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.kernels.movement import block_copy
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node


def size_bytes(g: Geometry) -> int:
    """With room for the last word to spill. A pointwise layer reads its input directly."""
    return 0 if g.is_pointwise else 4 * math.ceil(g.taps * g.channels / 4) + 4


def _runs(g: Geometry) -> tuple[int, int]:
    """How many contiguous runs a row of the window has, and their bytes."""
    return (1, g.columns.taps * g.channels) if g.columns.dilation == 1 else (g.columns.taps, g.channels)


def _inner_pixels(g: Geometry) -> int:
    return g.rows.inner_positions * g.columns.inner_positions


def _gather(r: Routine, g: Geometry) -> None:
    """Copy a window that lies inside the input. Each run may spill up to three bytes, which the next overwrites."""
    x, patch = r.pointers("const int8_t *x", "int8_t *patch")
    runs, run_bytes = _runs(g)
    for _ in r.walk(g.rows.taps, (x, g.rows.dilation * g.row_values), (patch, runs * run_bytes)):
        for _ in r.walk(runs, (x, g.columns.dilation * g.channels), (patch, run_bytes)):
            for _ in r.walk(math.ceil(run_bytes / 4), (x, 4), (patch, 4)):
                r.store(r.load(x), patch)


def context(c: Unit, node: Node, g: Geometry) -> dict[str, object]:
    """What templates/patch.c.j2 needs."""
    edge_pixels = g.pixels - _inner_pixels(g)
    return {
        "g": g,
        "patch_bytes": size_bytes(g),
        "gather": size_bytes(g) and _inner_pixels(g) and c.routine("gather", lambda r: _gather(r, g), g.pixels),
        "copy": edge_pixels and block_copy(c, g.channels, edge_pixels * g.taps),
        "padding": edge_pixels and c.table("padding", [node.inputs[0].q.zero_point] * g.channels, "int8"),
    }


def cycles(g: Geometry) -> float:
    """For all pixels."""
    if g.is_pointwise:
        return 0
    runs, run_bytes = _runs(g)
    inner_cycles = _inner_pixels(g) * (40 + g.rows.taps * runs * 2.6 * math.ceil(run_bytes / 4))
    return inner_cycles + (g.pixels - _inner_pixels(g)) * g.taps * (42 + 0.65 * g.channels)
