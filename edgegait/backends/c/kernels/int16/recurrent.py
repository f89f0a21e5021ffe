"""LSTM and GRU layers in int16. Both products are dense layers that write gates, and the int8 update takes those."""

import math
from collections.abc import Iterator
from dataclasses import replace

from edgegait.backends.c.kernel import Kernel, kernels_for
from edgegait.backends.c.kernels.geometry import Axis, Geometry
from edgegait.backends.c.kernels.int16.filters import Filters
from edgegait.backends.c.kernels.int16.tile import Tile
from edgegait.backends.c.kernels.recurrent import plain_kernel, products_of, sums_bytes, time_loop
from edgegait.backends.c.kernels.recurrent_products import Call
from edgegait.backends.c.kernels.recurrent_update import Cells
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.recurrent import Recurrent, gate_rescale

_USUAL_STEPS_AT_ONCE, _MOST_STEPS_AT_ONCE = 4, 16
_UNIT_CYCLES_PER_GATE = 24


def _fastest_tile(filters: Filters, steps: int) -> Tile:
    rows, channels = filters.weights.shape
    tiles = Tile.choices(Geometry(Axis(), Axis(steps, steps), channels, rows), filters)
    fastest = min((tile for tile in tiles if steps > 1 or not tile.is_widened), key=lambda t: t.cycles + t.flash_reads)
    return replace(fastest, value_bytes=4)


def _tuned(node: Node, plain: Kernel, tiles: list[Tile]) -> Kernel:
    steps, rows, batch = node.inputs[0].shape[0], node.inputs[2].shape[0], tiles[0].g.pixels
    calls = [math.ceil(steps / tile.g.pixels) for tile in tiles]

    def call(c: Unit, tile: Tile, count: int) -> Call:
        table, routine = c.table("weights", tile.table()), c.routine("multiply", tile.write, count)
        return lambda x, sums: f"{routine}({x}, {table}, {sums}, scratch + {sums_bytes(node, batch)});"

    def code(c: Unit) -> str:
        multiply = [call(c, tile, count) for tile, count in zip(tiles, calls, strict=True)]
        return time_loop(c, node, "tuned", batch, multiply=multiply, update=Cells(node, []).statements(c, steps))

    product_cycles = sum(tile.cycles * count for tile, count in zip(tiles, calls, strict=True))
    return replace(
        plain,
        method=f"int16 SMLAD, inputs {batch} at a time; gates from one table",
        cycles=product_cycles + steps * (_UNIT_CYCLES_PER_GATE * rows + 80),
        flash_bytes=sum(tile.flash_bytes for tile in tiles) + 3200,
        tuned=code,
        scratch_bytes=sums_bytes(node, batch) + tiles[0].scratch_bytes,
        flash_reads=sum(tile.flash_reads * count for tile, count in zip(tiles, calls, strict=True)) + steps * rows,
    )


@kernels_for(Recurrent, dtypes=("int16",))
def recurrent(node: Node) -> Iterator[Kernel]:
    """The input's product does not wait for the state, so it can take several steps at once."""
    if not node.is_int16:
        return
    steps, plain = node.inputs[0].shape[0], plain_kernel(node)
    yield replace(plain, is_fallback=True)
    fed, back = (Filters.of(x.q, weights, bias, gate_rescale(x.q, weights)) for x, weights, bias in products_of(node))
    if fed and back and Cells(node, []).is_safe:
        of_state = _fastest_tile(back, 1)
        for batch in range(1, min(steps, _MOST_STEPS_AT_ONCE) + 1):
            if steps % batch == 0 or batch == _USUAL_STEPS_AT_ONCE:
                yield _tuned(node, plain, [_fastest_tile(fed, batch), of_state])
