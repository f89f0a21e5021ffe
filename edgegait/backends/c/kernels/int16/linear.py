"""Dense layers and convolutions of any kind in int16.

A padded input is first copied to scratch memory, with its padding. The copy can also give an odd number of channels
one more, so that no load is unaligned.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.geometry import Axis, Geometry
from edgegait.backends.c.kernels.int16.filters import Filters
from edgegait.backends.c.kernels.int16.tile import Tile, takes_pairs
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.scheduler import Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node, Quant, Tensor
from edgegait.ops.common import integer_bounds
from edgegait.ops.linear import Conv, Linear
from edgegait.ops.pooling import MaxPool

_OFFERED_TILES = 3  # Of each way to widen the weights.


def _unpadded(g: Geometry) -> Geometry:
    """Over the input with its padding, if it has any. All pixels of a pointwise layer are one row."""
    if g.is_pointwise:
        return replace(g, rows=Axis(), columns=Axis(g.pixels, g.pixels))
    if not (g.rows.is_padded or g.columns.is_padded):
        return g
    rows, columns = (
        replace(axis, extent=axis.pad + axis.source(axis.positions - 1, axis.taps - 1) + 1, pad=0)
        for axis in (g.rows, g.columns)
    )
    return replace(g, rows=rows, columns=columns)


def _spans(axis: Axis, padded: Axis) -> tuple[int, int, int]:
    """The padding before the values that are copied, how many those are, and the padding after them."""
    before = min(axis.pad, padded.extent)
    copied = min(axis.extent, padded.extent - before)
    return before, copied, padded.extent - before - copied


def _put(r: Routine, source: Pointer | Register, target: Pointer, count: int) -> None:
    """Copy or fill that many values. Only the target moves past them."""
    sources = [(source, 4)] if isinstance(source, Pointer) else []
    for _ in r.walk(count // 2, (target, 4), *sources):
        r.store(r.load(source) if isinstance(source, Pointer) else source, target)
    if count % 2:
        last = r.load(source, 2 * count - 2, "ldrh") if isinstance(source, Pointer) else source
        r.store(last, target, 2 * count - 2, "strh")
    target.skip(2 * count)


def _pad(r: Routine, g: Geometry, padded: Geometry, zero_point: int) -> None:
    x, target = r.pointers("const int16_t *x", "void *padded")
    zeros = r.constant((zero_point & 0xFFFF) * 0x10001)
    (above, rows, below), (left, columns, right) = _spans(g.rows, padded.rows), _spans(g.columns, padded.columns)
    _put(r, zeros, target, above * padded.row_values)
    runs, run_values = (1, columns * g.channels) if padded.channels == g.channels else (columns, padded.channels)
    for _ in r.repeat(rows):
        _put(r, zeros, target, left * padded.channels)
        for _ in r.walk(runs, (x, 2 * g.channels)):
            _put(r, x, target, run_values)
        _put(r, zeros, target, right * padded.channels)
        x.skip(2 * g.row_values)
    _put(r, zeros, target, below * padded.row_values)


def _kernel(node: Node, tile: Tile) -> Kernel:
    g, x = Geometry.of(node), node.inputs[0]
    g = _unpadded(g) if g.is_pointwise else g
    is_padded = g.rows.is_padded or g.columns.is_padded or tile.g.channels > g.channels
    padded_bytes = 4 * math.ceil(tile.g.rows.extent * tile.g.row_values / 2) * is_padded

    def portable(c: Unit) -> str:
        padded = replace(tile.g, channels=g.channels, groups=g.groups)
        padding = c.render("int16/linear.pad", g=g, padded=padded, zero_point=x.q.zero_point) if is_padded else ""
        return padding + twin(node, padded, pool=(1, tile.pool))(c)

    def tuned(c: Unit) -> str:
        return c.render(
            "int16/linear.tuned",
            pad=is_padded and c.routine("pad", lambda r: _pad(r, g, tile.g, x.q.zero_point)),
            multiply=c.routine("multiply", tile.write),
            filters=c.table("filters", tile.table()),
            widened=f"scratch + {padded_bytes}" if tile.is_widened else "0",
        )

    return Kernel(
        tile.method,
        portable,
        tile.cycles + 0.65 * padded_bytes,
        flash_bytes=tile.flash_bytes + 150 * is_padded,
        tuned=tuned,
        scratch_bytes=padded_bytes + tile.scratch_bytes + 4 * is_padded,
        overlap=Overlap(-x.size_bytes) if is_padded else None,
        flash_reads=tile.flash_reads,
    )


@lru_cache(maxsize=512)
def _filters(op: Linear, x: Quant, weights: Tensor, bias: Tensor, y: Quant) -> Filters | None:
    node = Node("", op, (Tensor("", (), "int16", x), weights, bias), Tensor("", (), "int16", y))
    return Filters.of(x, weights, bias.values, op.rescale(node), y.zero_point, integer_bounds(op.bounds, y))


@lru_cache(maxsize=64)  # The steps of a recurrent layer that is written out all ask alike.
def best_tiles(g: Geometry, filters: Filters, pool: int = 1) -> list[Tile]:
    """The fastest few and the smallest, of each way to widen the weights."""
    tiles, best = sorted(Tile.choices(g, filters, pool), key=lambda tile: tile.cycles), []
    for is_widened in (False, True):
        alike = [tile for tile in tiles if tile.is_widened == is_widened]
        best += alike[:_OFFERED_TILES] + sorted(alike[_OFFERED_TILES:], key=lambda tile: tile.flash_bytes)[:1]
    return best


def _layouts(g: Geometry, filters: Filters) -> Iterator[tuple[Geometry, Filters]]:
    """As it is, and with one more channel, which no weight reads."""
    yield g, filters
    if g.channels % 2 == 0 or g.channels == 1 or g.pixels == 1:
        return
    if g.groups == 1:
        weights = np.pad(filters.weights.reshape(g.filters, -1, g.channels), ((0, 0), (0, 0), (0, 1)))
        yield replace(g, channels=g.channels + 1), replace(filters, weights=weights.reshape(g.filters, -1))
    elif takes_pairs(g, filters):
        yield replace(g, channels=g.channels + 1, groups=g.groups + 1), filters


@kernels_for(Linear, dtypes=("int16",))
@kernels_for(Conv, MaxPool, dtypes=("int16",))
def tiled(node: Node, pooling: Node | None = None) -> Iterator[Kernel]:
    x, weights, bias = node.inputs
    if not node.is_int16 or not (filters := _filters(node.op, x.q, weights, bias, node.output.q)):
        return
    g, pool = _unpadded(Geometry.of(node)), 1
    if pooling:
        window = Geometry.of(pooling)
        pool, is_apart = window.columns.taps, window.columns.taps == window.columns.stride
        is_plain = window.rows.is_identity and window.columns.dilation == 1 and not window.columns.is_padded
        if not (is_apart and is_plain and filters.sum_words == 1 and window.rows.extent == g.rows.positions):
            return
        g = replace(g, columns=replace(g.columns, positions=pool * window.columns.positions))
    for layout in _layouts(g, filters):
        for tile in best_tiles(*layout, pool):
            yield _kernel(node, tile)
