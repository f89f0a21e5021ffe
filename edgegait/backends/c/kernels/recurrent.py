"""LSTM and GRU layers. Each step makes all sums of both products in scratch memory, and then updates the units."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.kernel import Code, Kernel, Overlap, constant_bytes, kernels_for
from edgegait.backends.c.kernels import expressions
from edgegait.backends.c.kernels import portable as plain_c
from edgegait.backends.c.kernels.filters import Products
from edgegait.backends.c.kernels.recurrent_products import as_dense_layers, in_tiles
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

    def of_product(source: Tensor, weights: Tensor, bias: np.ndarray) -> dict[str, object]:
        is_narrow = source.dtype == "int8" and weights.shape[1] < plain_c.MOST_TERMS
        centred_bias = Products.of(weights.values, bias, source.q.zero_point).bias if is_narrow else bias
        return {
            "matrix": is_narrow and plain_c.matrix(c, len(weights.values), source.shape[-1], node.inputs[0].shape[0]),
            "weights": c.table("weights", weights.values),
            "biases": c.table("biases", centred_bias, bias.dtype),
            "zero_point": source.q.zero_point,
            "gate": expressions.rescaled(c, f"({total})sum", gate_rescale(source.q, weights), "row"),
        }

    products = [of_product(*each) for each in products_of(node)]
    state = expressions.to_integers(c, expressions.rescaled(c, "next", op.state_rescale(node)), node.output)
    return time_loop(c, node, "integer", products=products, new_state=state, total=total)


def _starts_at_zero(node: Node, products: Products) -> bool:
    """Whether the first step's recurrent sums are all zero."""
    assert isinstance(node.op, Recurrent)
    state, _ = node.op.stored_initial(node)
    return not node.op.keeps_state and not (products.weights @ state + products.bias).any()


def _tuned(cells: Cells, plain: Kernel) -> Kernel:
    node, (fed, back) = cells.node, cells.products
    (steps, _), (rows, _) = node.inputs[0].shape, node.inputs[2].shape
    calls, scratch_offset = math.ceil(steps / fed.steps), sums_bytes(node, fed.steps)
    kept_offset, kept_bytes = (
        scratch_offset + max(fed.scratch_bytes, back.scratch_bytes),
        fed.kept_bytes + back.kept_bytes,
    )

    def code(c: Unit) -> str:
        scratch = f"scratch + {scratch_offset}"
        first, of_input = fed.write(c, calls, scratch, f"scratch + {kept_offset}")
        second, of_state = back.write(c, steps, scratch, f"scratch + {kept_offset + fed.kept_bytes}")
        parts = {"multiply": (of_input, of_state), "update": cells.statements(c, steps)}
        loop = time_loop(c, node, "tuned", fed.steps, starts_at_zero=_starts_at_zero(node, back.products), **parts)
        return first + second + loop

    inputs = f"inputs {fed.steps} at a time" + f" by {fed.method}" * (not fed.method.startswith("SMLAD"))
    return replace(
        plain,
        method=f"{back.method}, {inputs}; gates {'looked up' if cells.looks_up else 'from one table'}",
        cycles=calls * fed.cycles + steps * (back.cycles + 2 * rows + cells.cycles + 100) + 0.6 * kept_bytes,
        flash_bytes=fed.flash_bytes + back.flash_bytes + cells.flash_bytes,
        tuned=code,
        scratch_bytes=kept_offset + kept_bytes,
        flash_reads=calls * fed.flash_reads + steps * (back.flash_reads + rows + cells.units) + kept_bytes / 4,
        load_runs=calls * fed.load_runs + steps * back.load_runs,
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
    tiles, dense = list(Tile.choices(fed, steps, may_widen_one=True)), list(as_dense_layers(node, fed))
    for in_ram, looks_up in product((False, True), repeat=2):
        for of_input in (*(in_tiles(tile, in_ram) for tile in tiles), *dense):
            if (cells := Cells(node, [of_input, in_tiles(of_state, in_ram)], looks_up)).is_safe:
                yield _tuned(cells, plain)
