"""The ways in which an int8 recurrent layer can make the sums of one of its two products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Kernel
from edgegait.backends.c.kernels import few_channels
from edgegait.backends.c.kernels.filters import DoubledSums, Products
from edgegait.backends.c.kernels.geometry import batch_sizes
from edgegait.backends.c.kernels.movement import block_copy
from edgegait.backends.c.kernels.smlad_tile import Tile
from edgegait.backends.c.kernels.smlal import gemm
from edgegait.backends.c.unit import BOTH, Unit
from edgegait.ir import Node
from edgegait.ops.linear import Dense

Call = Callable[[str, str], str]  # From pointers to the values and to the sums, a statement.
_MANY_STEPS = (24, 48, 128)


@dataclass(frozen=True)
class Product:
    """Cycles, reads and runs are those of one call."""

    method: str
    products: Products
    steps: int  # That one call takes.
    scale_bits: int  # Of its sums.
    cycles: float
    flash_reads: float
    load_runs: float
    flash_bytes: int
    scratch_bytes: int
    # From the unit, the number of calls, and pointers to scratch and kept memory: what to run first, and the call.
    write: Callable[[Unit, int, str, str], tuple[str, Call]]
    kept_bytes: int = 0  # Of scratch memory that holds a copy of its weights.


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


def in_tiles(tile: Tile, in_ram: bool) -> Product:
    """With `in_ram`, the weights are first copied to memory that has no wait states."""
    size_bytes = 4 * tile.stream_words

    def write(c: Unit, calls: int, scratch: str, kept: str) -> tuple[str, Call]:
        firsts = range(0, len(tile.products.bias), tile.filters)
        table = c.table("weights", np.concatenate([tile.stream(slice(i, i + tile.filters)) for i in firsts]))
        first = f"{block_copy(c, size_bytes)}({table}, {kept});\n" if in_ram else ""
        weights = f"(const uint32_t *)(void *)({kept})" if in_ram else table
        routine = c.routine("multiply", partial(_multiply, tile=tile), calls)
        return first, lambda x, sums: f"{routine}({x}, {weights}, {sums}, {scratch});"

    return Product(
        f"SMLAD, {tile.coding} weights{' in RAM' * in_ram}",
        tile.products,
        tile.pixels,
        tile.scale_bits,
        tile.cycles,
        flash_reads=0 if in_ram else tile.stream_words,
        load_runs=tile.load_runs,
        flash_bytes=size_bytes + tile.code_bytes,
        scratch_bytes=tile.widened_bytes,
        write=write,
        kept_bytes=size_bytes * in_ram,
    )


def _write_dense(kernel: Kernel, c: Unit, calls: int, scratch: str, _kept: str) -> tuple[str, Call]:
    assert kernel.tuned
    c.calls *= calls
    body = kernel.tuned(c)
    c.calls //= calls
    parameters = "const int8_t *x0, int8_t *y, int8_t *scratch"
    name = c.function(f"{c.layer}_inputs", lambda name: f"static void {name}({parameters})", {BOTH: body})
    return "", lambda x, sums: f"{name}({x}, (int8_t *){sums}, {scratch});"


def as_dense_layers(node: Node, products: Products) -> Iterator[Product]:
    """The input's product for many steps at once, which takes RAM for all their sums."""
    (x, weights, _, bias, *_), filters = node.inputs, DoubledSums.of(products)
    for steps in batch_sizes(x.shape[0], _MANY_STEPS):
        inputs = replace(x, shape=(steps, x.shape[1])), weights, bias
        dense = Node(node.name, Dense(), inputs, replace(node.output, shape=(steps, len(products.bias))))
        if kernels := [*gemm.kernels(dense, filters), *few_channels.kernels(dense, filters)]:
            best = min(kernels, key=lambda kernel: kernel.cycles + kernel.flash_reads)
            costs = best.cycles, best.flash_reads, best.load_runs, best.flash_bytes, best.scratch_bytes
            yield Product(best.method, products, steps, 1, *costs, partial(_write_dense, best))
