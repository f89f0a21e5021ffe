"""Dense layers, and convolutions as matrix products over a few gathered pixels at a time."""

import math
from collections.abc import Iterator

import numpy as np

from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels import patches
from edgegait.backends.c.kernels.filters import Filters, prepare
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.kernels.smlad_tile import Tile
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Linear


def _multiply(r: Routine, tile: Tile, filters: Filters, pixel_bytes: int) -> None:
    x, y, stream, scratch = r.pointers("const int8_t *x", "int8_t *y", "const uint32_t *filters", "int8_t *scratch")
    y_slot = r.park(y)
    for sums in tile.each_group(r, tile.widen(r, x, pixel_bytes, scratch), stream):
        with r.using(y_slot) as out:
            for index, of_filter in enumerate(sums):
                if index == 0 or filters.is_per_channel:
                    requantize = filters.requantizer(r, stream, index, len(sums), tile.scale_bits)
                for pixel, total in enumerate(of_filter):
                    r.store(requantize(total), out, pixel * len(filters.products.bias) + index, "strb")
            out.skip(len(sums))
        stream.skip(filters.parameter_bytes(len(sums)))


def _kernel(node: Node, g: Geometry, filters: Filters, tile: Tile) -> Kernel:
    tiles, patch_bytes = math.ceil(g.pixels / tile.pixels), patches.size_bytes(g)

    def code(c: Unit) -> str:
        groups = [slice(start, start + tile.filters) for start in range(0, g.filters, tile.filters)]
        parts = [
            part
            for group in groups
            for part in (tile.stream(group, filters.bias(tile.scale_bits)), filters.parameters(group, tile.scale_bits))
        ]
        return c.render(
            "int8_products.matrix",
            tile=tile,
            filters=c.table("filters", np.concatenate(parts)),
            multiply=c.routine("multiply", lambda r: _multiply(r, tile, filters, patch_bytes or g.channels), tiles),
            g=g,
            patch_bytes=patch_bytes,
            gather=patch_bytes and patches.gatherer(c, node, g, g.pixels),
        )

    cycles = tiles * (
        tile.cycles
        + g.filters * (tile.pixels * filters.cycles + (2 if filters.drops_negatives else 5) * filters.is_per_channel)
        + 40
    )
    table_bytes = 4 * tile.stream_words + sum(times * filters.parameter_bytes(size) for size, times in tile.groups)
    return Kernel(
        f"SMLAD on {tile.pixels} x {tile.filters} tiles, {tile.coding} weights",
        twin(node, g),
        cycles + patches.cycles(g, patches.places_of(g, np.arange(g.pixels))),
        flash_bytes=table_bytes + tile.code_bytes + 250 * bool(patch_bytes),
        tuned=code,
        scratch_bytes=tile.widened_bytes + tile.pixels * patch_bytes,
        overlap=Overlap(g.lead(2 * tile.pixels - 1 if g.pixels % tile.pixels else tile.pixels)),
        flash_reads=tiles * table_bytes / 4,
        load_runs=tiles * tile.load_runs,
    )


@kernels_for(Linear)
def matrix(node: Node) -> Iterator[Kernel]:
    g, filters = Geometry.of(node).lying_flat, prepare(node)
    if filters and g.groups == 1:
        for tile in Tile.choices(filters.products, g.pixels, may_widen_one=g.pixels == 1):
            yield _kernel(node, g, filters, tile)
