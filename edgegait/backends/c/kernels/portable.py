"""int8 products in plain C, for any processor: four filters share each loaded value, and the loops are unrolled.

The hot loops are small functions of their own, because a compiler that optimises for size spills registers in large
ones. Nothing but rescaling needs more than a 32-bit multiply.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.assembly import pieces
from edgegait.backends.c.kernels.filters import Filters
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.unit import Unit

MOST_TERMS = 1 << 17  # Fewer products of int8 values cannot overflow a sum.
_LANES = 4
MAC_CYCLES, _MAC_BYTES, _ROUND_CYCLES = 3.4, 10, 6  # On a Cortex-M4, between what GCC and clang make of it.
_UNROLLINGS = (1, 2, 4, 8)  # More gains 4%, and takes longer to compile.
_MOST_LISTED_VALUES = 16  # A window of so few has no loop.


def _products(c: Unit, length: int, offsets: Sequence[int], filter_values: int, macs: int, zero_point: int = 0) -> str:
    """`offsets` has, for each filter, where its values lie after the first filter's. `macs` are the whole layer's."""

    def cost(unroll: int) -> float:
        size_bytes = _MAC_BYTES * len(offsets) * sum(count for count, _ in pieces(length, unroll))
        rounds = length // unroll if length >= 2 * unroll else 0
        return c.cycles_per_byte * size_bytes + _ROUND_CYCLES * rounds * c.calls * macs / (length * _LANES)

    sizes = {"length": length, "unroll": min(_UNROLLINGS, key=cost), "filter_values": filter_values}
    return c.render("portable.products", offsets=offsets, zero_point=zero_point, pieces=pieces, **sizes)


def _function(c: Unit, block: str, **context: object) -> str:
    """Layers of the same form share one."""

    def code(name: str) -> str:
        return text.indent(c.render(f"portable.{block}", name=name, **context))

    return c.define(code(""), f"{c.layer}_{block}", code)


def matrix(c: Unit, rows: int, width: int, calls: int) -> str:
    """The name of a function (x, weights, sums)."""

    def products(lanes: int) -> str:
        return _products(c, width, [0] * lanes, width, calls * rows * width)

    return _function(c, "matrix", rows=rows, width=width, most_lanes=_LANES, pieces=pieces, products=products)


def _calls(
    c: Unit, g: Geometry, filters: Filters, zero_point: int | None, is_pooled: bool, macs: int
) -> list[tuple[str, int]]:
    """The functions for one pixel, each with its first filter. With a zero point, they skip padding."""
    row_values, column_values = g.rows.dilation * g.row_values, g.columns.dilation * g.channels
    count = g.filters if _spans_groups(g) else g.group_filters
    listed, sizes = [], {"filter_values": g.taps * g.depth, "macs": macs}
    if zero_point is None and _is_small(g):
        places = np.ndindex(g.rows.taps, g.columns.taps, g.depth)
        listed = [row * row_values + column * column_values + k for row, column, k in places]

    def function(lanes: int, blocks: int) -> str:
        offsets = [lane // g.group_filters * g.depth for lane in range(lanes)]
        return _function(
            c,
            "filters",
            g=g,
            filters=filters,
            offsets=offsets,
            blocks=blocks,
            listed=listed,
            products=partial(_products, c, offsets=offsets, zero_point=zero_point or 0, **sizes),
            is_padded=zero_point is not None,
            is_pooled=is_pooled,
            is_one_run=column_values == g.depth and (zero_point is None or not g.columns.is_padded),
            column_values=column_values,
            row_values=row_values,
            block_values=lanes // g.group_filters * g.depth * _spans_groups(g),
        )

    return [(function(n, blocks), 0 if n == _LANES else count - n) for n, blocks in pieces(count, _LANES)]


def _spans_groups(g: Geometry) -> bool:
    """Whether the filters that are taken together are whole groups, as in a depthwise layer."""
    return _LANES % g.group_filters == 0


def _is_small(g: Geometry) -> bool:
    return g.taps * g.depth <= _MOST_LISTED_VALUES


def cycles(g: Geometry) -> float:
    """Of `layer`. A short run of values spends more on its loops than on its products."""
    loops = 0 if _is_small(g) else g.rows.taps if g.groups == 1 else g.taps
    per_output = (MAC_CYCLES + (g.groups > 1)) * g.taps * g.depth + 12 * loops / _LANES + 22
    return g.pixels * (g.filters * per_output + 60)


def layer(c: Unit, g: Geometry, filters: Filters, zero_point: int, *, staged: bool, pool: tuple[int, int]) -> str:
    """Windows that skip padding take the zero point off each value. The others have it in the bias."""
    groups, weights, is_padded = g.groups, filters.products.weights, g.rows.is_padded or g.columns.is_padded
    macs = g.pixels * weights.size
    if staged:
        g = replace(g, channels=g.depth, filters=g.group_filters, groups=1)

    def version(clips: bool) -> tuple[list[tuple[str, int]], str, bool]:
        bias, rescale = filters.products.bias + clips * zero_point * weights.sum(1), filters.rescale
        constants = c.table("constants", np.column_stack([bias, rescale.multiplier, -rescale.shift - 1]), "int32")
        return _calls(c, g, filters, zero_point if clips else None, pool != (1, 1), macs), constants, clips

    has_two_versions = is_padded and _is_small(g) and g.rows.inner_positions * g.columns.inner_positions > 0
    return c.render(
        "portable.layer",
        g=g,
        groups=groups,
        repeats=1 if _spans_groups(g) else g.groups,
        versions=[version(False), version(True)] if has_two_versions else [version(is_padded)],
        staged=staged,
        pool=pool,
        is_padded=is_padded,
        lowest=filters.bounds[0],
        weights=c.table("weights", weights, "int8"),
    )
