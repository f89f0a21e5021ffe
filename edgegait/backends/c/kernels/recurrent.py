"""LSTM and GRU layers. Each step makes all sums of both products in scratch memory, and then updates the units."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Code, Kernel, Overlap, constant_bytes, kernels_for
from edgegait.backends.c.kernels import expressions
from edgegait.backends.c.kernels.cells import Cells, curve_table
from edgegait.backends.c.kernels.filters import Products
from edgegait.backends.c.kernels.linear import float_lanes, interleave
from edgegait.backends.c.kernels.tiles import Tile
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node, Tensor
from edgegait.ops.recurrent import Lstm, Recurrent, gate_rescale


def _products(node: Node) -> list[tuple[Tensor, Tensor, np.ndarray]]:
    """What each of the two products reads, its weights, and its bias."""
    x, weights, recurrent, bias, *other = node.inputs
    return [
        (x, weights, bias.values),
        (node.output, recurrent, other[0].values if other else np.zeros_like(bias.values)),
    ]


def _loop(c: Unit, node: Node, step: str, **context: object) -> str:
    (steps, channels), (rows, units) = node.inputs[0].shape, node.inputs[2].shape
    sizes = {"steps": steps, "channels": channels, "rows": rows, "units": units}
    body = c.render(f"recurrent.{step}", op=node.op, is_lstm=isinstance(node.op, Lstm), **sizes, **context)
    return c.render("recurrent.loop", node=node, step=body, **sizes)


def _kernel(
    node: Node, method: str, portable: Code, cycles: float, flash_bytes: int, tuned: Code | None = None
) -> Kernel:
    op, (steps, channels), (rows, units) = node.op, node.inputs[0].shape, node.inputs[2].shape
    assert isinstance(op, Recurrent)
    value_bytes = node.output.size_bytes // node.output.size
    lead_bytes = max(units - channels, (steps - 1) * (units - channels)) * value_bytes
    overlap = None if op.reverse or op.last_only else Overlap(lead_bytes)
    scratch_bytes = 4 * (2 * rows + units) + units * value_bytes
    return Kernel(method, portable, cycles, flash_bytes, tuned, scratch_bytes, overlap, steps * flash_bytes / 4)


@kernels_for(Recurrent)
def in_float(node: Node) -> Iterator[Kernel]:
    if node.is_quantized:
        return
    (steps, _), (rows, _) = node.inputs[0].shape, node.inputs[2].shape
    lanes = float_lanes(rows)

    def code(c: Unit) -> str:
        tables = [
            c.table("weights", interleave(np.column_stack([bias, w.values]), lanes)) for _, w, bias in _products(node)
        ]
        return _loop(c, node, "float", tables=tables, lanes=lanes)

    yield _kernel(
        node, "float", code, node.op.macs(node) * (3 + 8 / lanes) + 100 * steps * rows, constant_bytes(node) + 1000
    )


def _twin(c: Unit, node: Node) -> str:
    op = node.op
    assert isinstance(op, Recurrent)
    products = [
        {
            "weights": c.table("weights", weights.values),
            "biases": c.table("biases", bias, "int32"),
            "zero_point": source.q.zero_point,
            "gate": expressions.rescaled(c, "(int32_t)sum", gate_rescale(source.q, weights), "row"),
        }
        for source, weights, bias in _products(node)
    ]
    state = expressions.to_int8(c, expressions.rescaled(c, "next", op.state_rescale(node)), node.output)
    return _loop(c, node, "integer", products=products, new_state=state)


def _multiply(r: Routine, tile: Tile) -> None:
    x, stream, sums = r.pointers("const int8_t *x", "const uint32_t *weights", "int32_t *sums")
    x_slot, sums_slot = r.park(x), r.park(sums)
    for size, times in tile.groups:
        for _ in r.repeat(times):
            totals = tile.sums(r, r.fetch(x_slot), stream, size)
            with r.using(sums_slot) as out:
                for (total,) in totals:
                    r.store(total, out)
                    out.skip(4)


@kernels_for(Recurrent)
def in_int8(node: Node) -> Iterator[Kernel]:
    if not node.is_quantized:
        return
    (steps, _), (rows, units) = node.inputs[0].shape, node.inputs[2].shape
    products = [
        Products.of(w.values, bias.astype(np.int64), source.q.zero_point) for source, w, bias in _products(node)
    ]
    tiles = [
        min(Tile.choices(each, 1), key=lambda tile: tile.cycles * (1 + 0.01 * len(tile.groups))) for each in products
    ]
    cells = Cells(node, tiles)
    if not cells.is_safe:
        yield _kernel(
            node,
            "plain loops",
            partial(_twin, node=node),
            9 * node.op.macs(node) + 200 * steps * rows,
            constant_bytes(node) + 2000,
        )
        return

    def code(c: Unit) -> str:
        streams = [
            np.concatenate([t.stream(slice(i, i + t.filters)) for i in range(0, rows, t.filters)]) for t in tiles
        ]
        return _loop(
            c,
            node,
            "tuned",
            tables=[c.table("weights", stream) for stream in streams],
            multiply=[c.routine("multiply", partial(_multiply, tile=tile), steps) for tile in tiles],
            curve=c.table("curve", curve_table(), "int32"),
            update=c.routine("update", cells.update, steps),
        )

    cycles = steps * (sum(tile.cycles for tile in tiles) + 2 * rows + 34 * rows + 100)
    flash_bytes = sum(4 * tile.stream_words + tile.code_bytes for tile in tiles) + 3600 + units
    yield _kernel(
        node,
        f"SMLAD, {tiles[1].coding} weights; gates from one table",
        partial(_twin, node=node),
        cycles,
        flash_bytes,
        code,
    )
