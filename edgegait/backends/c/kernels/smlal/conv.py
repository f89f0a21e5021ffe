"""Convolutions with four multiply-accumulates in each SMLAL.

With X(j) = x[2j] + x[2j + 1] z and W(m) = w[2m + 1] + w[2m] z, let A(d) be the sum of X(d + m) W(m) over taps and
channels. Then out[2d] is the middle field of A(d), and out[2d + 1] is its top field plus the low field of A(d + 1).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from itertools import groupby, product

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.filters import Filters, prepare, words
from edgegait.backends.c.kernels.linear import twin, with_pool
from edgegait.backends.c.kernels.smlal import accumulator
from edgegait.backends.c.kernels.smlal.input import Planes
from edgegait.backends.c.scheduler import REGISTER_COUNT, Address, Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Conv
from edgegait.ops.pooling import MaxPool

_HOT_LOOP_BYTES = 1800
# A stride makes terms visit a filter's words out of order. Two pointers and two weights need the other registers.
_HELD_WORDS = REGISTER_COUNT - 4


@lru_cache(maxsize=512)
def _segment_depth(filters: Filters, depth: int) -> int:
    weights = filters.products.weights
    return accumulator.segment_length(np.abs(weights).reshape(len(weights), -1, depth).sum(1))


@lru_cache(maxsize=256)
def _runs(words: tuple[int, ...], most: int) -> list[list[int]]:
    """Neighbouring terms, which share their loads, in runs that the spare registers can hold."""
    runs = [[i for i, _ in run] for _, run in groupby(enumerate(words), lambda each: each[1] - each[0])]
    return [part.tolist() for run in runs for part in np.array_split(run, math.ceil(len(run) / most))]


@dataclass(frozen=True)
class _Sliding:
    planes: Planes
    filters: Filters
    pool: tuple[int, int]
    segment_depth: int
    width: int  # Accumulators in a tile.
    has_short_tile: bool  # Otherwise the last tile runs past the end.

    @property
    def segments(self) -> int:
        return math.ceil(self.planes.g.depth / self.segment_depth)

    @property
    def depth(self) -> int:
        """With zero weights to fill the last segment."""
        return self.segments * self.segment_depth

    @cached_property
    def tiles(self) -> list[tuple[int, int]]:
        count = self.planes.accumulators
        return pieces(count, self.width) if self.has_short_tile else [(self.width, math.ceil(count / self.width))]

    @property
    def accumulators(self) -> int:
        return sum(width * times for width, times in self.tiles)

    # Scratch memory holds the planes, one filter as packed words, and that filter's sums for each segment.

    @property
    def filter_offset(self) -> int:
        return self.planes.g.depth * self.planes.channel_bytes

    @property
    def sums_offset(self) -> int:
        return self.filter_offset + 4 * self.depth * len(self.planes.terms) + 4

    @property
    def segment_bytes(self) -> int:
        return 8 * self.accumulators + 4

    @property
    def scratch_bytes(self) -> int:
        g, overrun_bytes = self.planes.g, self.depth * self.planes.channel_bytes + 4 * self.width
        staged_bytes = g.rows.extent * g.columns.extent * g.depth  # For the twin.
        return max(self.sums_offset + self.segments * self.segment_bytes, overrun_bytes, staged_bytes)

    @property
    def filter_words(self) -> int:
        return (
            math.ceil(self.depth * self.planes.g.taps * self.filters.weight_bits / 32)
            + 1
            + self.filters.parameter_bytes(1) // 4
        )

    def stream(self, index: int) -> np.ndarray:
        """One filter: its weights by channel and tap, twice its bias, and its parameters."""
        g, products = self.planes.g, self.filters.products
        weights = np.pad(
            products.weights[index].reshape(g.taps, g.depth).T, ((0, self.depth - g.depth), (0, 0))
        ).ravel()
        tail = self.filters.tail(index, 1, self.segments * accumulator.FIELD_START)
        return words(accumulator.packed_weights(weights, self.filters.weight_bits), tail)

    def slide(self, r: Routine) -> None:
        """A routine that runs each filter of one group over the planes."""
        scratch, stream, y = map(r.park, r.pointers("int8_t *scratch", "const uint32_t *filters", "int8_t *y"))
        for _ in r.repeat(self.planes.g.group_filters):
            with r.using(stream) as weights:
                self._unpack(r, weights, r.fetch(scratch, self.filter_offset))
            r.emit("fence")
            sums = r.park(r.fetch(scratch, self.sums_offset))
            x, weights = r.fetch(scratch), r.fetch(scratch, self.filter_offset)
            for _ in r.repeat(self.segments):
                for width, times in self.tiles:
                    for _ in r.repeat(times):
                        self._tile(r, x, weights, sums, width)
                        x.skip(4 * width)
                x.skip(self.segment_depth * self.planes.channel_bytes - 4 * self.accumulators)
                weights.skip(4 * self.segment_depth * len(self.planes.terms))
                if self.segments > 1:
                    with r.using(sums) as following:
                        following.skip(4)
            r.emit("fence")
            self._finish(r, r.fetch(scratch, self.sums_offset), stream, y)

    def _unpack(self, r: Routine, stream: Pointer, packed: Pointer) -> None:
        taps, per_word = self.planes.g.taps, 32 // self.filters.weight_bits

        def unpack(channels: int) -> None:
            load = lru_cache(_HELD_WORDS)(r.load)

            def weight(index: int) -> Register:
                word, place = divmod(index, per_word)
                return r.op("sbfx", load(stream, 4 * word), place * self.filters.weight_bits, self.filters.weight_bits)

            for channel, term in product(range(channels), self.planes.terms):
                parts = [weight(channel * taps + tap) for tap in (term.odd_tap, term.even_tap) if tap is not None]
                if len(parts) == 2:
                    r.store(accumulator.join(r, *parts), packed)
                else:
                    r.store(r.shift_left(parts[0], accumulator.FIELD_BITS * (term.odd_tap is None)), packed)
                packed.skip(4)
            stream.skip(4 * math.ceil(channels * taps / per_word))

        for channels, times in pieces(self.depth, per_word // math.gcd(taps, per_word)):
            for _ in r.repeat(times):
                unpack(channels)

    def _runs(self, width: int) -> list[list[int]]:
        return _runs(tuple(term.word for term in self.planes.terms), REGISTER_COUNT - 3 - 2 * width)

    def _tile(self, r: Routine, x: Pointer, weights: Pointer, sums: Address, width: int) -> None:
        terms = self.planes.terms
        totals = [accumulator.start(r) for _ in range(width)]
        for _ in r.walk(self.segment_depth, (x, self.planes.channel_bytes), (weights, 4 * len(terms))):
            for run in self._runs(width):
                load = cache(r.load)
                for word, term, place in sorted(
                    (terms[term].word + place, term, place) for term in run for place in range(width)
                ):
                    r.emit("smlal", *totals[place], load(weights, 4 * term), load(x, 4 * word))
        with r.using(sums) as out:
            top: tuple[Register] | tuple[Register, str] = (r.load(out, -4),)
            for place, total in enumerate(totals):
                r.store(r.op("add", accumulator.low_field(r, total), *top), out, 8 * place - 4)
                r.store(accumulator.middle_field(r, total), out, 8 * place)
                top = (total[1], f"asr #{accumulator.TOP_SHIFT}")
            r.store(accumulator.top_field(r, totals[-1]), out, 8 * width - 4)
            out.skip(8 * width)

    def _finish(self, r: Routine, sums: Pointer, stream: Address, y: Address) -> None:
        g, pitch, (pool_rows, pool_columns) = self.planes.g, self.planes.pitch, self.pool
        bias, requantize, out = self.filters.next_filter(r, stream, y, 1)

        def total(row: int, column: int) -> Register:
            offsets = (s * self.segment_bytes + 4 * (row * pitch + column) for s in range(self.segments))
            return accumulator.sum_of(r, sums, offsets)

        def larger(a: Register, b: Register) -> Register:
            return r.limit(a, "lt", b)

        for _ in r.walk(g.rows.positions // pool_rows, (sums, 4 * pitch * pool_rows)):
            for _ in r.walk(g.columns.positions // pool_columns, (sums, 4 * pool_columns)):
                best = reduce(larger, (total(*place) for place in product(range(pool_rows), range(pool_columns))))
                r.store(requantize(r.op("add", bias, best, "lsl #1")), out, 0, "strb")
                out.skip(g.filters)

    def _step_instructions(self, width: int) -> tuple[int, int]:
        """Loads and multiplies for one channel of one tile."""
        return sum(width + 2 * len(run) - 1 for run in self._runs(width)), width * len(self.planes.terms)

    @property
    def hot_loop_bytes(self) -> int:
        return 4 * sum(self._step_instructions(self.width))

    @property
    def cycles(self) -> float:
        g, pooled = self.planes.g, math.prod(self.pool)
        per_filter = 50 + self.depth * (1.4 * g.taps + 2 * len(self.planes.terms))
        for width, times in self.tiles:
            loads, multiplies = self._step_instructions(width)
            step = loads + multiplies + 0.8 * (self.segment_depth > 1)
            per_filter += times * (self.depth * step + self.segments * (8 * width + 14))
        per_filter += g.pixels * (2.3 * self.segments - 1 + 3 * (1 - 1 / pooled) + (self.filters.cycles + 1) / pooled)
        return g.filters * per_filter + g.channels * self.planes.channel_bytes * 1.25 + 70 * g.groups + self.load_runs

    @cached_property
    def load_runs(self) -> float:
        """A run is as long as the registers allow."""
        runs = 0.0
        for width, times in self.tiles:
            spare = REGISTER_COUNT - 3 - 2 * width - max(map(len, self._runs(width)))
            runs += times * self._step_instructions(width)[0] / (spare + 2)
        return self.planes.g.filters * self.depth * runs

    def kernel(self, node: Node) -> Kernel:
        g = self.planes.g

        def code(c: Unit) -> str:
            return c.render(
                "int8_products.sliding",
                g=g,
                filters=c.table("filters", np.concatenate([self.stream(index) for index in range(g.filters)])),
                group_words=g.group_filters * self.filter_words,
                pack=c.routine("pack", lambda r: self.planes.pack(r, node.inputs[0].q.zero_point), g.groups),
                slide=c.routine("slide", self.slide, g.groups),
            )

        tile_bytes = sum(4 * sum(self._step_instructions(width)) + 32 * width + 40 for width, _ in self.tiles)
        unpack_bytes = 14 * g.taps * min(self.depth, 32 // math.gcd(g.taps * self.filters.weight_bits, 32))
        return Kernel(
            f"packed SMLAL, {self.width} accumulators" + ", pooled before rescaling" * (self.pool != (1, 1)),
            twin(node, g, staged=True, pool=self.pool),
            self.cycles,
            flash_bytes=4 * g.filters * self.filter_words
            + tile_bytes
            + unpack_bytes
            + 300
            + 90 * len(self.planes.phases),
            tuned=code,
            scratch_bytes=self.scratch_bytes,
            # A group's input is packed before its output is written, and the two fall on the same places.
            overlap=Overlap(-node.inputs[0].size, g.channels if g.groups > 1 else 1)
            if g.groups == 1 or g.channels == g.filters
            else None,
            flash_reads=g.filters * self.filter_words,
            load_runs=self.load_runs,
        )


@kernels_for(Conv)
@kernels_for(Conv, MaxPool)
def sliding(node: Node, following: Node | None = None) -> Iterator[Kernel]:
    if not (pooled := with_pool(node, following)):
        return
    (g, pool), filters = pooled, prepare(node)
    if filters and (g.taps > 1 or g.groups > 1) and (segment_depth := _segment_depth(filters, g.depth)):
        planes = Planes(g)
        for width in range(1, min(planes.accumulators, 4) + 1):
            has_remainder = planes.accumulators % width > 0
            for has_short_tile in (False, True) if has_remainder else (False,):
                choice = _Sliding(planes, filters, pool, segment_depth, width, has_short_tile)
                if choice.hot_loop_bytes <= _HOT_LOOP_BYTES:
                    yield choice.kernel(node)
