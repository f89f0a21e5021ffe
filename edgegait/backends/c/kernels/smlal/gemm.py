"""Matrix products with three multiply-accumulates in each SMLAL.

For pixels p, q, r and filters a, b, the products (p + q z)(a + b z) and (q + r z)(a + b z) hold all six sums: four in
the outer fields, and two in the middle ones, each mixed with a sum that is already known.

A middle field holds the products of both filters, and so fills first. It may be left to carry into the top one, since
the known sum tells how much it carried. That takes two more instructions, and makes segments twice as long.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import product

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels import patches, staircase
from edgegait.backends.c.kernels.filters import DoubledSums, Filters, int32, prepare, words
from edgegait.backends.c.kernels.geometry import Geometry, batch_sizes
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.kernels.smlal import accumulator
from edgegait.backends.c.kernels.smlal.accumulator import FIELD_BITS, FIELD_START, Accumulator
from edgegait.backends.c.scheduler import Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Linear

_PIXELS, _GROUP = 3, 4  # In a tile. The last tile along either side steps back, to stay whole.
_STEP_BYTES = 8  # Two words of three pixels, or of four filters.
_CONSTANT_WORDS = 1 + 3 * _GROUP  # The group's first filter, and three for each.
_CARRY_SHIFT = 32 - FIELD_BITS  # From a middle field to the high word.
_PLACES = list(product((0, 1), (0, 1)))  # Of a tile's accumulators.
_BATCH_TRIPLES = (3, 6, 10, 15, 24, 48)

_Totals = dict[tuple[int, int], Accumulator]  # By pair of filters and pair of pixels.


@dataclass(frozen=True, eq=False)
class _Groups:
    filters: Filters

    @cached_property
    def members(self) -> np.ndarray:
        count = len(self.filters.products.bias)
        return np.minimum(np.arange(0, count, _GROUP), count - _GROUP)[:, None] + np.arange(_GROUP)

    def _segment_length(self, carries: bool) -> int:
        """With room for a staircase's bias in each field, and for the low bits that undoing a carry leaves out."""
        magnitudes = np.abs(self.filters.products.weights)[self.members.reshape(-1, 1 if carries else 2)].sum(1)
        return accumulator.segment_length(magnitudes, 2 * staircase.REACH)

    def _segments(self, carries: bool) -> int:
        return math.ceil(self.filters.products.weights.shape[1] / self._segment_length(carries))

    @cached_property
    def carries(self) -> bool:
        narrow = self._segments(carries=False)
        return narrow > 1 and self._segments(carries=True) < narrow

    @cached_property
    def segment_length(self) -> int:
        return self._segment_length(self.carries)

    @property
    def starts(self) -> tuple[int, int]:
        """Of the sums of a pair's first and second filter."""
        return FIELD_START, FIELD_START * self.carries

    @cached_property
    def may_be_direct(self) -> bool:
        """Whether outputs can come straight from the fields, which leave few registers for rescaling."""
        is_one_segment = self.segment_length == self.filters.products.weights.shape[1]
        return is_one_segment and (self.filters.drops_negatives or isinstance(self.filters, DoubledSums))

    @cached_property
    def staircases(self) -> list[staircase.Staircases] | None:
        """For each filter of a pair. The fields then also hold their biases."""
        if not (self.may_be_direct and self.filters.drops_negatives):
            return None
        found = {start: self.filters.staircases_near(start) for start in set(self.starts)}
        first, second = (found[start] for start in self.starts)
        return [first, second] if first and second else None

    def constants(self, members: np.ndarray, segments: int) -> np.ndarray:
        offset = int32(members[0] * self.filters.value_bytes)
        if not self.staircases:
            tails = (self.filters.tail(n, 1, segments * self.starts[place % 2]) for place, n in enumerate(members))
            constants = words(offset, *tails)
            return np.pad(constants, (0, _CONSTANT_WORDS - len(constants)))
        stairs = [(self.staircases[place % 2], member) for place, member in enumerate(members)]
        starts = _packed(*np.array([each.bias[member] for each, member in stairs]).reshape(2, 2).T).astype("<i8")
        return words(offset, starts, *(int32(np.array([s.multiplier[n], s.start[n]])) for s, n in stairs))

    def empty_tile(self, r: Routine) -> _Totals:
        start = int(_packed(*np.array(self.starts)))
        first = r.constant(start), r.constant(start >> 32)
        return {place: (r.op("mov", first[0]), r.op("mov", first[1])) if any(place) else first for place in _PLACES}


def _packed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An accumulator whose sums for two filters are these."""
    return a + (a + b << FIELD_BITS) + (b << 2 * FIELD_BITS)


_groups = lru_cache(maxsize=512)(_Groups)


@dataclass(frozen=True)
class _Triples:
    g: Geometry
    groups: _Groups
    batch: int  # Triples that share one pass over the filters.

    @property
    def filters(self) -> Filters:
        return self.groups.filters

    @property
    def length(self) -> int:
        return self.g.taps * self.g.channels

    @property
    def segments(self) -> int:
        return math.ceil(self.length / self.groups.segment_length)

    @property
    def triples(self) -> int:
        return math.ceil(self.g.pixels / _PIXELS)

    @property
    def weight_words(self) -> int:
        """Of one group, with zeros to fill the last segment."""
        return math.ceil(self.segments * self.groups.segment_length * self.filters.weight_bits / 8)

    # Scratch memory holds the triples, each a pointer to its output and its packed pixels. One group's constants and
    # packed weights follow, and a tile's sums as [segment][filter][pixel]. Patches are gathered where those will be.

    @property
    def triple_bytes(self) -> int:
        return 4 + _STEP_BYTES * self.length

    @property
    def group_offset(self) -> int:
        return self.batch * self.triple_bytes

    @property
    def sums_bytes(self) -> int:
        return 4 * _GROUP * _PIXELS

    @property
    def group_bytes(self) -> int:
        return 4 * _CONSTANT_WORDS + _STEP_BYTES * self.weight_words * 8 // self.filters.weight_bits

    def stream(self, members: np.ndarray) -> np.ndarray:
        weights = self.filters.products.weights[members].T
        filled = np.pad(weights, ((0, self.segments * self.groups.segment_length - self.length), (0, 0)))
        return words(
            self.groups.constants(members, self.segments), accumulator.packed_weights(filled, self.filters.weight_bits)
        )

    def pack(self, r: Routine, from_patches: bool) -> None:
        """A routine for triples of neighbouring windows inside the input, or for three patches."""
        g, (x, out, y, count) = self.g, r.pointers("const int8_t *x", "int8_t *packed", "int8_t *y", "int triples")
        pixel_bytes = patches.size_bytes(g) if from_patches else g.columns.stride * g.channels
        for _ in r.repeat(count.register):
            r.settle(y)
            r.store(y.register, out)
            out.skip(4)
            for _ in r.walk(self.length, (x, 1)) if from_patches else patches.walk_window(r, g, x):
                values = [r.load(x, pixel * pixel_bytes, "ldrsb") for pixel in range(_PIXELS)]
                for half in (0, 1):
                    r.store(accumulator.join(r, values[half], values[half + 1]), out, 4 * half)
                out.skip(_STEP_BYTES)
            x.skip(_PIXELS * pixel_bytes)
            y.skip(_PIXELS * g.filters * self.filters.value_bytes)

    def multiply(self, r: Routine) -> None:
        scratch, stream, count = map(r.park, r.pointers("int8_t *scratch", "const uint32_t *filters", "int triples"))
        for _ in r.repeat(len(self.groups.members)):
            with r.using(stream) as weights:
                self._unpack(r, weights, r.fetch(scratch, self.group_offset))
            r.emit("fence")
            x, group = r.fetch(scratch), r.fetch(scratch, self.group_offset)
            for _ in r.repeat(r.fetch(count).register, usually=self.batch):
                if self.groups.staircases:
                    self._direct_tile(r, x, group)
                elif self.groups.may_be_direct and isinstance(self.filters, DoubledSums):
                    self._sums_tile(r, x, group)
                else:
                    self._tile_in_segments(r, x, group)
                x.skip(self.triple_bytes)

    def _unpack(self, r: Routine, stream: Pointer, out: Pointer) -> None:
        for _ in r.repeat(_CONSTANT_WORDS):
            r.store(r.load(stream), out)
            stream.skip(4)
            out.skip(4)
        bits = self.filters.weight_bits
        for _ in r.repeat(self.weight_words):
            word = r.load(stream)
            for place in range(0, 32, 2 * bits):
                low, high = (r.op("sbfx", word, start, bits) for start in (place, place + bits))
                r.store(accumulator.join(r, low, high), out)
                out.skip(4)
            stream.skip(4)

    def _accumulate(self, r: Routine, x: Pointer, group: Pointer, totals: _Totals) -> None:
        for _ in r.walk(self.groups.segment_length, (x, _STEP_BYTES), (group, _STEP_BYTES)):
            load = cache(r.load)
            for (pair, half), total in totals.items():
                r.emit("smlal", *total, load(group, 4 * (_CONSTANT_WORDS + pair)), load(x, 4 + 4 * half))

    def _unmix(self, r: Routine, total: Accumulator, known: Callable[[], Register]) -> tuple[Register, Register]:
        """The other sum in the middle field, and the known one. Only then is the top field right."""
        middle, other = accumulator.middle_field(r, total), known()
        rest = r.op("sub", middle, other)
        if self.groups.carries:
            r.op("sub", total[1], other, f"lsr #{_CARRY_SHIFT}", into=total[1])
            rest = r.op("ubfx", rest, 0, FIELD_BITS)
        return rest, other

    def _separate(self, r: Routine, totals: _Totals, taker: Callable[[int], Callable[[int, Register], None]]) -> None:
        """Give each filter's taker that filter's sums, by pixel."""
        for pair in (0, 1):
            first, second, take = totals[pair, 0], totals[pair, 1], taker(2 * pair)
            take(0, accumulator.low_field(r, first))
            pb, qa = self._unmix(r, first, partial(accumulator.low_field, r, second))
            take(1, qa)
            ra, qb = self._unmix(r, second, partial(accumulator.top_field, r, first))
            take(2, ra)
            take = taker(2 * pair + 1)
            take(0, pb)
            take(1, qb)
            take(2, accumulator.top_field(r, second))

    def _sums_tile(self, r: Routine, x: Pointer, group: Pointer) -> None:
        totals = self.groups.empty_tile(r)
        self._accumulate(r, x, group, totals)
        y = r.pointer(r.op("add", r.load(x), r.load(group)))

        def taker(index: int) -> Callable[[int, Register], None]:
            bias, store = r.load(group, 4 + 4 * index), partial(self.filters.store, r)
            return lambda pixel, total: store(r.op("add", bias, total, "lsl #1"), y, pixel * self.g.filters + index)

        self._separate(r, totals, taker)

    def _direct_tile(self, r: Routine, x: Pointer, group: Pointer) -> None:
        assert self.groups.staircases
        shifts = [each.shift for each in self.groups.staircases]
        totals = {(pair, half): (r.load(group, 4 + 8 * pair), r.load(group, 8 + 8 * pair)) for pair, half in _PLACES}
        self._accumulate(r, x, group, totals)
        y = r.pointer(r.op("add", r.load(x), r.load(group)))

        def taker(index: int) -> Callable[[int, Register], None]:
            multiplier, start = r.load(group, 20 + 8 * index), r.load(group, 24 + 8 * index)
            requantize = self.filters.staircase_requantizer(r, multiplier, start, shifts[index % 2])
            return lambda pixel, total: r.store(requantize(total), y, pixel * self.g.filters + index, "strb")

        self._separate(r, totals, taker)

    def _tile_in_segments(self, r: Routine, x: Pointer, group: Pointer) -> None:
        sums = r.park(r.pointer(r.op("mov", group.register), group.displacement + self.group_bytes))
        segment_bytes = _STEP_BYTES * self.groups.segment_length
        for _ in r.walk(self.segments, (x, segment_bytes), (group, segment_bytes)):
            totals = self.groups.empty_tile(r)
            self._accumulate(r, x, group, totals)
            with r.using(sums) as out:
                self._separate(r, totals, partial(self._keeper, r, out))
                out.skip(self.sums_bytes)
        r.emit("fence")
        y = r.pointer(r.op("add", r.load(x), r.load(group)))
        tails, parts = (r.pointer(r.op("mov", group.register), group.displacement + n) for n in (4, self.group_bytes))
        for _ in r.walk(_GROUP, (parts, 4 * _PIXELS), (y, self.filters.value_bytes)):
            bias, requantize = self.filters.constants(r, tails, 1)
            for pixel in range(_PIXELS):
                total = accumulator.sum_of(r, parts, (s * self.sums_bytes + 4 * pixel for s in range(self.segments)))
                self.filters.store(r, requantize(r.op("add", bias, total, "lsl #1")), y, pixel * self.g.filters)

    @staticmethod
    def _keeper(r: Routine, out: Pointer, index: int) -> Callable[[int, Register], None]:
        return lambda pixel, total: r.store(total, out, 4 * (index * _PIXELS + pixel))

    def kernel(self, node: Node) -> Kernel:
        g, groups, passes = self.g, len(self.groups.members), math.ceil(self.triples / self.batch)
        firsts = np.minimum(np.arange(0, g.pixels, _PIXELS), g.pixels - _PIXELS)
        gathered = patches.outside_runs(g, firsts, _PIXELS)

        def code(c: Unit) -> str:
            patched, inside = len(gathered) // _PIXELS, self.triples - len(gathered) // _PIXELS
            return c.render(
                "int8_products.triples",
                g=g,
                t=self,
                filters=c.table("filters", np.concatenate([self.stream(each) for each in self.groups.members])),
                pack=inside and c.routine("pack", partial(self.pack, from_patches=False), inside),
                pack_patches=patched and c.routine("pack_patches", partial(self.pack, from_patches=True), patched),
                gather=patched and patches.gatherer(c, node, g, len(gathered)),
                patch_bytes=patches.size_bytes(g),
                multiply=c.routine("multiply", self.multiply, passes),
            )

        per_tile = self.segments * (9.3 * self.groups.segment_length + 8 * self.groups.carries)
        per_tile += 12 * self.filters.cycles + (48 if self.groups.may_be_direct else 74 * self.segments + 40)
        per_group = passes * (10 * self.length + 55) + self.triples * per_tile
        packing = self.triples * (7.7 * self.length + 12) + 80 * passes + patches.cycles(g, gathered)
        table_words = groups * (self.weight_words + _CONSTANT_WORDS)
        return Kernel(
            "packed SMLAL on 3 x 4 tiles",
            twin(node, g),
            groups * per_group + packing + 20 * len(gathered),
            flash_bytes=4 * table_words + 1100 + 450 * bool(len(gathered)),
            tuned=code,
            scratch_bytes=self.group_offset + self.group_bytes + self.segments * self.sums_bytes,
            overlap=Overlap(g.lead_in_batches(firsts, firsts + _PIXELS, self.batch)),
            flash_reads=passes * table_words,
            load_runs=groups * self.triples * self.length,
        )


def kernels(node: Node, filters: Filters) -> Iterator[Kernel]:
    g = Geometry.of(node).lying_flat
    if g.groups == 1 and g.pixels >= _PIXELS and g.filters >= _GROUP:
        for batch in batch_sizes(math.ceil(g.pixels / _PIXELS), _BATCH_TRIPLES):
            yield _Triples(g, _groups(filters), batch).kernel(node)


@kernels_for(Linear)
def triples(node: Node) -> Iterator[Kernel]:
    if filters := prepare(node):
        yield from kernels(node, filters)
