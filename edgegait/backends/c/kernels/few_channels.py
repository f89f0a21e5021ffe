"""Pointwise layers with so few channels that rescaling outweighs the products.

A batch of pixels is widened once. Then one filter at a time passes over it, with all its constants in registers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.filters import DoubledSums, Filters, prepare, words
from edgegait.backends.c.kernels.geometry import Geometry, batch_sizes
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.scheduler import REGISTER_COUNT, Address
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Linear

_MOST_CHANNELS = 10  # With more, tiles are faster.
_LEAST_PIXELS = 8
_BATCH_PIXELS = (20, 50, 128)


@dataclass(frozen=True)
class _Passes:
    g: Geometry
    filters: Filters
    batch: int

    @property
    def pairs(self) -> int:
        return math.ceil(self.g.channels / 2)

    @property
    def lanes(self) -> int:
        """Filters in one pass. Without rescaling, the registers may hold several, beside a pixel and two pointers."""
        spare = REGISTER_COUNT - 3 - self.pairs
        return spare // (self.pairs + 1) if isinstance(self.filters, DoubledSums) else 1

    @property
    def pixel_bytes(self) -> int:
        return self.g.filters * self.filters.value_bytes

    def stream(self, index: int) -> np.ndarray:
        """A filter's constants, and its doubled weights in the order that `_widen` leaves the values."""
        weights, whole = np.pad(2 * self.filters.products.weights[index], (0, self.g.channels % 2)), self.pairs // 2 * 4
        paired = np.concatenate([weights[:whole].reshape(-1, 4)[:, [0, 2, 1, 3]].ravel(), weights[whole:]])
        return words(self.filters.tail(index, 1), paired.astype("<i2"))

    def convolve(self, r: Routine) -> None:
        declarations = "const int8_t *x", "int8_t *y", "const uint32_t *filters", "int8_t *scratch"
        x, y, table, scratch = map(r.park, r.pointers(*declarations))
        for pixels, times in pieces(self.g.pixels, self.batch):
            for _ in r.repeat(times):
                with r.using(x) as source:
                    self._widen(r, source, r.fetch(scratch), pixels)
                r.emit("fence")
                stream, out = r.park(r.fetch(table)), r.park(r.fetch_and_step(y, pixels * self.pixel_bytes))
                for count, passes in pieces(self.g.filters, self.lanes):
                    for _ in r.repeat(passes):
                        self._pass(r, scratch, out, stream, pixels, count)

    def _widen(self, r: Routine, x: Pointer, out: Pointer, pixels: int) -> None:
        for _ in r.repeat(pixels):
            for first in range(0, self.pairs, 2):
                word = r.load(x, 2 * first)
                if first + 1 == self.pairs:
                    r.store(r.op("sxtb16", r.op("pkhbt", word, word, "lsl #8")), out, 4 * first)
                else:
                    r.store(r.op("sxtb16", word), out, 4 * first)
                    r.store(r.op("sxtb16", word, "ror #8"), out, 4 * first + 4)
            x.skip(self.g.channels)
            out.skip(4 * self.pairs)

    def _pass(self, r: Routine, scratch: Address, out: Address, stream: Address, pixels: int, count: int) -> None:
        held = []
        with r.using(stream) as table:
            for _ in range(count):
                bias, requantize = self.filters.constants(r, table, 1)
                held.append((bias, requantize, [r.load(table, 4 * pair) for pair in range(self.pairs)]))
                table.skip(4 * self.pairs)
        x, y = r.fetch(scratch), r.fetch_and_step(out, count * self.filters.value_bytes)
        for _ in r.repeat(pixels):
            load = cache(r.load)
            for lane, (total, requantize, weights) in enumerate(held):
                for pair, weight in enumerate(weights):
                    total = r.op("smlad", load(x, 4 * pair), weight, total)
                self.filters.store(r, requantize(total), y, lane)
            x.skip(4 * self.pairs)
            y.skip(self.pixel_bytes)

    def kernel(self, node: Node) -> Kernel:
        g, batches, table_words = self.g, math.ceil(self.g.pixels / self.batch), self.g.filters * len(self.stream(0))

        def code(c: Unit) -> str:
            table = c.table("filters", np.concatenate([self.stream(index) for index in range(g.filters)]))
            return f"{c.routine('convolve', self.convolve)}(x0, y, {table}, scratch);"

        passes, rescaling = math.ceil(g.filters / self.lanes), self.filters.cycles - (self.filters.cycles > 5)
        load_runs = g.pixels * passes * self.pairs / max(self.pairs, 7 - self.pairs)
        per_pixel = passes * self.pairs + g.filters * (self.pairs + rescaling) + 3 * self.pairs + 2
        firsts = np.arange(g.pixels)
        return Kernel(
            "a filter at a time, from registers",
            twin(node, g),
            g.pixels * per_pixel + load_runs + batches * (table_words + 22 * passes + 30),
            flash_bytes=4 * table_words + (180 + 30 * self.pairs) * len(pieces(g.pixels, self.batch)),
            tuned=code,
            scratch_bytes=4 * self.pairs * self.batch,
            overlap=Overlap(g.lead_in_batches(firsts, firsts + 1, self.batch)),
            flash_reads=batches * table_words,
            load_runs=load_runs,
        )


def kernels(node: Node, filters: Filters) -> Iterator[Kernel]:
    g = Geometry.of(node).lying_flat
    if g.is_pointwise and g.groups == 1 and g.channels <= _MOST_CHANNELS and g.pixels >= _LEAST_PIXELS:
        for batch in batch_sizes(g.pixels, _BATCH_PIXELS):
            yield _Passes(g, filters, batch).kernel(node)


@kernels_for(Linear)
def few_channels(node: Node) -> Iterator[Kernel]:
    if filters := prepare(node):
        yield from kernels(node, filters)
