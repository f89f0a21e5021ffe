"""LSTM and GRU layers. Each step makes all sums of both products in scratch memory, and then updates the units."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Code, Kernel, Overlap, constant_bytes, kernels_for
from edgegait.backends.c.kernels import expressions
from edgegait.backends.c.kernels import portable as plain_c
from edgegait.backends.c.kernels.filters import Products
from edgegait.backends.c.kernels.movement import block_copy
from edgegait.backends.c.kernels.recurrent_update import Cells
from edgegait.backends.c.kernels.smlad_tile import Tile
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node, Tensor
from edgegait.ops.recurrent import Lstm, Recurrent, gate_rescale


def products_of(node: Node) -> list[tuple[Tensor, Tensor, np.ndarray]]:
    """What each of the two products reads, its weights, and its bias."""
    x, weights, recurrent, bias, *other = node.inputs
    return [
        (x, weights, bias.values),
        (node.output, recurrent, other[0].values if other else np.zeros_like(bias.values)),
    ]


def time_loop(c: Unit, node: Node, step: str, batch: int = 1, **context: object) -> str:
    """Scratch memory holds the input sums of `batch` steps, the recurrent sums, the cells and the first state."""
    (steps, channels), (rows, units) = node.inputs[0].shape, node.inputs[2].shape
    sizes = {"steps": steps, "channels": channels, "rows": rows, "units": units, "batch": batch}
    body = c.render(f"recurrent.{step}", op=node.op, is_lstm=isinstance(node.op, Lstm), **sizes, **context)
    first_state, first_cell = _first_values(c, node)
    return c.render("recurrent.loop", node=node, step=body, first_state=first_state, first_cell=first_cell, **sizes)


def _first_values(c: Unit, node: Node) -> list[str]:
    """Expressions for a unit's state and cell at the start of a call."""
    assert isinstance(node.op, Recurrent)
    if node.op.keeps_state:
        return ["s0[unit]", "s1[unit]"]
    initial = node.op.stored_initial(node)
    return [
        f"{c.table('initial', each)}[unit]" if np.ptp(each) else text.literal(each[0].item() or 0) for each in initial
    ]


def sums_bytes(node: Node, batch: int = 1) -> int:
    rows, units = node.inputs[2].shape
    return 4 * ((batch + 1) * rows + 2 * units)


def kernel_of(node: Node, method: str, portable: Code, cycles: float) -> Kernel:
    op, (steps, channels), (_, units) = node.op, node.inputs[0].shape, node.inputs[2].shape
    assert isinstance(op, Recurrent)
    lead = max(units - channels, (steps - 1) * (units - channels))
    return Kernel(
        method,
        portable,
        cycles,
        flash_bytes=constant_bytes(node) + 1000,
        scratch_bytes=sums_bytes(node),
        overlap=None if op.reverse or op.last_only else Overlap(lead * node.output.size_bytes // node.output.size),
        state=op.stored_initial(node) if op.keeps_state else (),
    )


def _twin(c: Unit, node: Node) -> str:
    op = node.op
    assert isinstance(op, Recurrent)
    total = text.c_type(node.inputs[3].dtype)

    def product(source: Tensor, weights: Tensor, bias: np.ndarray) -> dict[str, object]:
        is_narrow = source.dtype == "int8" and weights.shape[1] < plain_c.MOST_TERMS
        centred_bias = Products.of(weights.values, bias, source.q.zero_point).bias if is_narrow else bias
        return {
            "matrix": is_narrow and plain_c.matrix(c, len(weights.values), source.shape[-1], node.inputs[0].shape[0]),
            "weights": c.table("weights", weights.values),
            "biases": c.table("biases", centred_bias, bias.dtype),
            "zero_point": source.q.zero_point,
            "gate": expressions.rescaled(c, f"({total})sum", gate_rescale(source.q, weights), "row"),
        }

    products = [product(*each) for each in products_of(node)]
    state = expressions.to_integers(c, expressions.rescaled(c, "next", op.state_rescale(node)), node.output)
    return time_loop(c, node, "integer", products=products, new_state=state, total=total)


def _multiply(r: Routine, tile: Tile) -> None:
    x, stream, sums, widened = r.pointers(
        "const int8_t *x", "const uint32_t *weights", "int32_t *sums", "int8_t *widened"
    )
    rows, channels = tile.products.weights.shape
    sums_slot = r.park(sums)
    for totals in tile.each_group(r, tile.widen(r, x, channels, widened), stream):
        with r.using(sums_slot) as out:
            for of_row in totals:
                for step, total in enumerate(of_row):
                    r.store(total, out, 4 * rows * step)
                out.skip(4)


def _starts_at_zero(node: Node, tile: Tile) -> bool:
    """Whether the first step's recurrent sums are all zero."""
    assert isinstance(node.op, Recurrent)
    state, _ = node.op.stored_initial(node)
    return not node.op.keeps_state and not (tile.products.weights @ state + tile.products.bias).any()


def _tuned(cells: Cells, plain: Kernel, in_ram: bool) -> Kernel:
    """With `in_ram`, the weights are first copied to scratch memory, which has no wait states."""
    node, tiles = cells.node, cells.tiles
    (steps, _), (rows, _), batch = node.inputs[0].shape, node.inputs[2].shape, tiles[0].pixels
    calls = [math.ceil(steps / tile.pixels) for tile in tiles]
    widened_offset, stream_bytes = sums_bytes(node, batch), [4 * tile.stream_words for tile in tiles]
    copies = list(accumulate(stream_bytes, initial=widened_offset + max(tile.widened_bytes for tile in tiles)))

    def code(c: Unit) -> str:
        streams = [[tile.stream(slice(i, i + tile.filters)) for i in range(0, rows, tile.filters)] for tile in tiles]
        tables, start = [c.table("weights", np.concatenate(stream)) for stream in streams], ""
        for number, size_bytes in enumerate(stream_bytes) if in_ram else ():
            start += f"{block_copy(c, size_bytes)}({tables[number]}, scratch + {copies[number]});\n"
            tables[number] = f"(const uint32_t *)(void *)(scratch + {copies[number]})"
        return start + time_loop(
            c,
            node,
            "tuned",
            batch,
            tables=tables,
            multiply=[
                c.routine("multiply", partial(_multiply, tile=tile), n) for tile, n in zip(tiles, calls, strict=True)
            ],
            widened_offset=widened_offset,
            starts_at_zero=_starts_at_zero(node, tiles[1]),
            update=cells.statements(c, steps),
        )

    cycles, reads, load_runs = np.dot(calls, [(t.cycles, t.stream_words, t.load_runs) for t in tiles]).tolist()
    gates = "looked up" if cells.looks_up else "from one table"
    return replace(
        plain,
        method=f"SMLAD, {tiles[1].coding} weights{' in RAM' * in_ram}, inputs {batch} at a time; gates {gates}",
        cycles=cycles + steps * (2 * rows + cells.cycles + 100) + 0.6 * sum(stream_bytes) * in_ram,
        flash_bytes=sum(stream_bytes) + sum(tile.code_bytes for tile in tiles) + cells.flash_bytes,
        tuned=code,
        scratch_bytes=copies[-1] if in_ram else copies[0],
        flash_reads=(sum(stream_bytes) / 4 if in_ram else reads) + steps * (rows + cells.units),
        load_runs=load_runs,
    )


def plain_kernel(node: Node) -> Kernel:
    (steps, _), (rows, _) = node.inputs[0].shape, node.inputs[2].shape
    cycles = (12 if node.is_int16 else plain_c.MAC_CYCLES) * node.op.macs(node) + 120 * steps * rows
    return kernel_of(node, "plain loops", partial(_twin, node=node), cycles)


@kernels_for(Recurrent)
def in_int8(node: Node) -> Iterator[Kernel]:
    """The input's product does not wait for the state, so it can take several steps as one tile."""
    if not node.is_quantized:
        return
    steps, plain = node.inputs[0].shape[0], plain_kernel(node)
    yield replace(plain, is_fallback=True)
    fed, back = (Products.of(w.values, bias.astype(np.int64), x.q.zero_point) for x, w, bias in products_of(node))
    states = list(Tile.choices(back, 1, may_widen_one=True))
    of_state = min(states, key=lambda tile: tile.cycles * (1 + 0.002 * len(tile.groups)))
    for of_input in Tile.choices(fed, steps, may_widen_one=True):
        for looks_up in (False, True):
            if (cells := Cells(node, [of_input, of_state], looks_up)).is_safe:
                yield from (_tuned(cells, plain, in_ram) for in_ram in (False, True))
