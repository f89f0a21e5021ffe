"""Convolutions by Winograd's method, along one axis or both, and exact in integers.

F(4 x 4, 3 x 3) takes 36 multiplies in place of 144, and F(4, 5) takes 8 in place of 20. Transformed inputs and weights
fit int16, so their products are SMLADs. The results come out a known number of times too large, and may wrap around:
multiplying by the inverse of that number's odd part, modulo 2**32, leaves the true sums times a power of two.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import product

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels import patches, staircase
from edgegait.backends.c.kernels.filters import Filters, int32, prepare, words
from edgegait.backends.c.kernels.geometry import Axis, Geometry, batch_sizes
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.kernels.toom_cook import IDENTITY, POINT_COUNTS, Adder, Transform, transform
from edgegait.backends.c.scheduler import Address, Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Conv

_PAIR = 2  # Filters at a time. A last odd one is paired with the one before it.
_HELD_WORDS = 4  # A longer line is loaded again for its second pair of channels.
_BLOCKS = (3, 4)  # Tiles that are multiplied together.
_BATCH_BLOCKS = (1, 2, 4, 8)
_MOST_POINTS_IN_TWO_AXES = 6  # More would overflow int16.
# For the cost model: the additions that transform one line, by its number of points.
_INPUT_ADDS, _WEIGHT_ADDS_PER_TAP = {1: 0, 4: 4, 6: 23, 7: 50, 8: 58}, {4: 1, 6: 3, 7: 5.3, 8: 5.3}
_OUTPUT_ADDS_PER_ENTRY = 0.7


def _origins(axis: Axis, size: int) -> list[int]:
    """Each tile's first output. Its others follow at the dilation, and the last tiles step back to stay whole."""
    step = axis.dilation if size > 1 else 1
    last = axis.positions - size * step
    return [min(start, last) + phase for start in range(0, axis.positions, size * step) for phase in range(step)]


@dataclass(frozen=True)
class _Tiling:
    """Without a transform of their own, the rows of a window are like further channels."""

    g: Geometry
    filters: Filters
    rows: Transform
    columns: Transform

    @cached_property
    def folds(self) -> int:
        return self.g.rows.taps if self.rows is IDENTITY else 1

    @cached_property
    def quads(self) -> int:
        return math.ceil(self.g.channels / 4)

    @cached_property
    def steps(self) -> int:
        """The words of each product: two channels to a word."""
        return 2 * self.quads * self.folds

    @cached_property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    @property
    def scale_bits(self) -> int:
        divisor = self.rows.divisor * self.columns.divisor
        return (divisor & -divisor).bit_length() - 1

    @cached_property
    def origins(self) -> np.ndarray:
        return np.array(
            list(product(_origins(self.g.rows, self.rows.size), _origins(self.g.columns, self.columns.size)))
        )

    @cached_property
    def windows(self) -> Geometry:
        """What the tiles read."""
        rows, columns = (
            replace(axis, taps=axis.taps + each.size - 1, positions=axis.positions - (each.size - 1) * axis.dilation)
            for axis, each in ((self.g.rows, self.rows), (self.g.columns, self.columns))
        )
        return replace(self.g, rows=rows, columns=columns)

    @cached_property
    def gather_cycles(self) -> float:
        return patches.cycles(self.windows, self.origins)

    @property
    def is_safe(self) -> bool:
        largest_gain = max(np.abs(self.rows.inputs).sum(1)) * max(np.abs(self.columns.inputs).sum(1))
        largest_gain = max(
            largest_gain, np.abs(self.rows.weights).sum(1).max() * np.abs(self.columns.weights).sum(1).max()
        )
        return 128 * largest_gain < 1 << 15 and self.filters.products.peak + staircase.REACH < 1 << 31 - self.scale_bits

    def weights(self, first: int) -> np.ndarray:
        """A pair's, as [filter][fold][row][column][channel]."""
        g = self.g
        pair = self.filters.products.weights[first : first + _PAIR]
        pair = pair.reshape(_PAIR, self.folds, -1, g.columns.taps, g.channels)
        return np.pad(pair, [(0, 0)] * 4 + [(0, -g.channels % 4)])

    def transformed_weights(self, first: int) -> np.ndarray:
        """As [point][step][filter], with the channels of each four in the order that widening gives: 0, 2, 1, 3."""
        values = np.einsum("ir,jc,fdrck->ijdkf", self.rows.weights, self.columns.weights, self.weights(first))
        return values.reshape(-1, 2, 2, _PAIR).transpose(0, 2, 3, 1).astype("<i2")


@dataclass(frozen=True)
class _Winograd:
    t: _Tiling
    block: int
    batch: int  # Blocks that share one pass over the filters.
    stores_transformed: bool  # Otherwise weights stay int8 in flash, and are transformed in each pass.

    @property
    def blocks(self) -> int:
        return math.ceil(len(self.t.origins) / self.block)

    @property
    def passes(self) -> int:
        return math.ceil(self.blocks / self.batch)

    # Scratch memory holds the blocks, one pair's weights as [point][step][filter], and one block's sums as
    # [point][filter][tile]. A block is inputs as [point][step][tile], then a pointer to each tile's first output.
    # Windows are gathered where the weights will be.

    @property
    def input_bytes(self) -> int:
        return 4 * self.t.points * self.t.steps * self.block

    @property
    def block_bytes(self) -> int:
        return self.input_bytes + 4 * self.block

    @property
    def weights_offset(self) -> int:
        return self.batch * self.block_bytes

    @property
    def weight_bytes(self) -> int:
        return 4 * self.t.points * self.t.steps * _PAIR

    @property
    def sums_offset(self) -> int:
        return self.weights_offset + self.weight_bytes * (not self.stores_transformed)

    @property
    def point_bytes(self) -> int:
        return 4 * _PAIR * self.block

    @property
    def scratch_bytes(self) -> int:
        sums_end = self.sums_offset + self.t.points * self.point_bytes
        return max(sums_end, self.weights_offset + patches.size_bytes(self.t.windows))

    def stream(self, first: int) -> np.ndarray:
        """A pair's weights, its first filter's number, and each one's bias and parameters."""
        t, first = self.t, min(first, self.t.g.filters - _PAIR)
        weights = t.transformed_weights(first) if self.stores_transformed else t.weights(first).astype(np.int8)
        return words(weights, int32(first), *(t.filters.tail(first + each, t.scale_bits) for each in range(_PAIR)))

    def _spread(
        self, r: Routine, source: Pointer, pixel_bytes: int, out: Pointer, lanes: int, matrices: list[np.ndarray]
    ) -> None:
        """Transform one window or filter into its lane: down the columns as it is widened, then along the rows."""
        t, adder, (down, along) = self.t, Adder(r, in_halves=True), matrices
        row_bytes, step_bytes = along.shape[1] * pixel_bytes, 4 * lanes
        column_stride = t.steps * step_bytes
        row_stride = t.columns.points * column_stride

        def line(matrix: np.ndarray, values: Callable[[int], Register], stride: int, offset: int = 0) -> None:
            for point, value in enumerate(adder.evaluate(matrix, values)):
                r.store(value, out, offset + point * stride)

        def widened(matrix: np.ndarray, source_stride: int, stride: int) -> None:
            load = cache(r.load) if matrix.shape[1] <= _HELD_WORDS else r.load
            for half, rotation in enumerate(((), ("ror #8",))):
                values = partial(lambda n, ror: r.op("sxtb16", load(source, n * source_stride), *ror), ror=rotation)
                line(matrix, values, stride, half * step_bytes)

        for _ in r.walk(t.folds, (source, row_bytes), (out, 2 * t.quads * step_bytes)):
            for _ in r.walk(t.quads, (source, 4), (out, 2 * step_bytes)):
                if t.rows is IDENTITY:
                    widened(along, pixel_bytes, column_stride)
                    continue
                for _ in r.walk(along.shape[1], (source, pixel_bytes), (out, column_stride)):
                    widened(down, row_bytes, row_stride)
        if t.rows is not IDENTITY:
            r.emit("fence")
            for _ in r.walk(t.rows.points, (out, row_stride)):
                for _ in r.walk(t.steps, (out, step_bytes)):
                    line(along, lambda n: r.load(out, n * column_stride), column_stride)

    def spread_window(self, r: Routine) -> None:
        window, lane, y = r.pointers("const int8_t *window", "int8_t *lane", "int8_t *y")
        r.store(y.register, lane, self.input_bytes)
        self._spread(r, window, self.t.g.channels, lane, self.block, [self.t.rows.inputs, self.t.columns.inputs])

    def spread_weights(self, r: Routine) -> None:
        t, (stream, out) = self.t, r.pointers("const uint32_t *filters", "int8_t *transformed")
        r.expect_eviction()
        for _ in r.walk(_PAIR, (stream, self._stored_bytes // _PAIR), (out, 4)):
            self._spread(r, stream, 4 * t.quads, out, _PAIR, [t.rows.weights, t.columns.weights])

    @property
    def _stored_bytes(self) -> int:
        """Of a pair's weights."""
        return self.weight_bytes if self.stores_transformed else _PAIR * 4 * self.t.quads * self.t.g.taps

    def multiply(self, r: Routine) -> None:
        """A routine that runs one pair of filters over some blocks."""
        declarations = "int8_t *scratch", "const void *weights", "const uint32_t *tail", "int blocks"
        *pointers, count = r.pointers(*declarations)
        inputs, weights, tail = map(r.park, pointers)
        sums = r.park(r.fetch(inputs, self.sums_offset))
        for _ in r.repeat(count.register, usually=self.batch):
            out, w = r.park(r.fetch(sums)), r.fetch(weights)
            with r.using(inputs) as x:
                for _ in r.repeat(self.t.points):
                    self._products(r, x, w, out)
                x.skip(4 * self.block)
            r.emit("fence")
            self._finish(r, r.fetch(sums), inputs, tail)

    def _products(self, r: Routine, x: Pointer, weights: Pointer, sums: Address) -> None:
        totals: dict[tuple[int, int], Register] = {}

        def step() -> None:
            load = cache(r.load)
            for tile, index in product(range(self.block), range(_PAIR)):
                operands, total = (load(weights, 4 * index), load(x, 4 * tile)), totals.get((index, tile))
                totals[index, tile] = r.op("smlad", *operands, total, into=total) if total else r.op("smuad", *operands)
            x.skip(4 * self.block)
            weights.skip(4 * _PAIR)

        step()
        for _ in r.repeat(self.t.steps - 1):
            step()
        with r.using(sums) as out:
            for (index, tile), total in totals.items():
                r.store(total, out, 4 * (index * self.block + tile))
            out.skip(self.point_bytes)

    def _finish(self, r: Routine, sums: Pointer, block_end: Address, tail: Address) -> None:
        t, g, adder = self.t, self.t.g, Adder(r, in_halves=False)
        row_stride = t.columns.points * self.point_bytes
        if t.rows is not IDENTITY:
            for _ in r.walk(row_stride // 4, (sums, 4)):
                for row, value in adder.interpolate(t.rows.outputs, lambda n: r.load(sums, n * row_stride)):
                    r.store(value, sums, row * row_stride)
            r.emit("fence")
        parameters = r.fetch(tail)
        number = r.park(r.pointer(r.load(parameters)))
        parameters.skip(4)
        stream, odd_part = r.park(parameters), t.rows.divisor * t.columns.divisor >> t.scale_bits
        for _ in r.repeat(_PAIR):
            places = r.park(r.fetch(block_end, -4 * self.block))
            bias, requantize = t.filters.next_constants(r, stream, t.scale_bits)
            inverse = r.constant(pow(odd_part, -1, 1 << 32)) if odd_part > 1 else None
            for _ in r.repeat(self.block):
                y = r.pointer(r.op("add", r.load(r.fetch_and_step(places, 4)), r.fetch(number).register))
                row_bytes = g.rows.dilation * g.columns.positions * g.filters
                for _ in r.walk(t.rows.size, (sums, row_stride), (y, row_bytes)):
                    for n, value in adder.interpolate(t.columns.outputs, lambda n: r.load(sums, n * self.point_bytes)):
                        total = r.op("mla", value, inverse, bias) if inverse else r.op("add", value, bias)
                        r.store(requantize(total), y, n * g.columns.dilation * g.filters, "strb")
                sums.skip(4)
            r.fetch_and_step(number, 1)

    def _spread_cycles(self, taps: tuple[int, int], adds: tuple[float, float]) -> float:
        """For one window or filter, given what a line has and takes, down and along."""
        t = self.t
        along = 1.3 * taps[1] + t.columns.points + adds[1] + 1.5
        if t.rows is IDENTITY:
            return t.steps * (along + taps[1]) + 25
        return t.steps * (taps[1] * (2.3 * taps[0] + t.rows.points + adds[0] + 1.5) + t.rows.points * along) + 60

    @property
    def cycles(self) -> float:
        t, g, rows, columns = self.t, self.t.g, self.t.rows, self.t.columns
        window = self._spread_cycles(
            (rows.points, columns.points), (_INPUT_ADDS[rows.points], _INPUT_ADDS[columns.points])
        )
        adds = [_WEIGHT_ADDS_PER_TAP.get(each.points, 0) * each.weights.shape[1] for each in (rows, columns)]
        weights = _PAIR * self._spread_cycles((g.rows.taps, g.columns.taps), (adds[0], adds[1]))
        down = (
            0
            if rows is IDENTITY
            else columns.points * (rows.points + _OUTPUT_ADDS_PER_ENTRY * rows.outputs.size + rows.size + 4)
        )
        along = (
            columns.points + _OUTPUT_ADDS_PER_ENTRY * columns.outputs.size + 5 + columns.size * (t.filters.cycles + 1)
        )
        products = t.points * (t.steps * 4.03 * self.block + 2 * self.block + 12)
        per_block = products + 80 + _PAIR * self.block * (down + rows.size * along + 14)
        per_pair = self.blocks * per_block + self.passes * (40 + weights * (not self.stores_transformed))
        return math.ceil(g.filters / _PAIR) * per_pair + self.blocks * self.block * (window + 40) + t.gather_cycles

    def kernel(self, node: Node) -> Kernel:
        t, g, pairs = self.t, self.t.g, math.ceil(self.t.g.filters / _PAIR)
        pair_bytes = self._stored_bytes + 4 + _PAIR * (4 + t.filters.parameter_bytes(1))

        def code(c: Unit) -> str:
            calls = pairs * self.passes
            return c.render(
                "int8_products.winograd",
                w=self,
                g=g,
                sizes=(t.rows.size, t.columns.size),
                counts=(len(_origins(g.rows, t.rows.size)), len(_origins(g.columns, t.columns.size))),
                filters=c.table("filters", np.concatenate([self.stream(n) for n in range(0, g.filters, _PAIR)])),
                pairs=pairs,
                pair_words=pair_bytes // 4,
                weight_words=self._stored_bytes // 4,
                gather=patches.gatherer(c, node, t.windows, len(t.origins)),
                spread_window=c.routine("spread_window", self.spread_window, len(t.origins)),
                spread_weights=not self.stores_transformed and c.routine("spread_weights", self.spread_weights, calls),
                multiply=c.routine("multiply", self.multiply, calls),
            )

        shape = f"{t.columns.size}, {g.columns.taps}"
        if t.rows is not IDENTITY:
            shape = f"{t.rows.size} x {t.columns.size}, {g.rows.taps} x {g.columns.taps}"
        firsts = t.origins @ (g.columns.positions, 1)
        span = (t.rows.size - 1) * g.rows.dilation * g.columns.positions + (t.columns.size - 1) * g.columns.dilation
        weight_reads = (
            self.blocks if self.stores_transformed else self.passes * (1 if g.columns.taps <= _HELD_WORDS else 2)
        )
        line_bytes = 60 * (t.columns.points + t.rows.points * (t.rows is not IDENTITY))
        return Kernel(
            f"Winograd F({shape}), {self.block} tiles at a time" + ", stored transformed" * self.stores_transformed,
            twin(node, g),
            self.cycles,
            flash_bytes=pairs * pair_bytes + 1200 + line_bytes * (5 - self.stores_transformed) // 2,
            tuned=code,
            scratch_bytes=self.scratch_bytes,
            overlap=Overlap(g.lead_in_batches(firsts, firsts + span + 1, self.batch * self.block)),
            flash_reads=pairs * (weight_reads * self._stored_bytes / 4 + 7 * self.blocks),
            load_runs=pairs * self.blocks * t.points * t.steps * self.block / 2,
        )


def _transforms(axis: Axis) -> list[Transform]:
    counts = (points for points in POINT_COUNTS if 1 < axis.taps < points and axis.stride == 1)
    return [each for points in counts if (each := transform(points, axis.taps)).size * axis.dilation <= axis.positions]


@lru_cache(maxsize=512)
def _tilings(g: Geometry, filters: Filters) -> list[_Tiling]:
    """Those that are safe, and save a quarter of the multiplies."""
    tilings = [
        _Tiling(g, filters, rows, columns)
        for rows, columns in product([IDENTITY, *_transforms(g.rows)], _transforms(g.columns))
        if rows is IDENTITY or max(rows.points, columns.points) <= _MOST_POINTS_IN_TWO_AXES
    ]
    most = 0.75 * g.pixels * g.taps * g.channels
    return [t for t in tilings if t.is_safe and 2 * t.steps * t.points * len(t.origins) <= most]


@kernels_for(Conv)
def winograd(node: Node) -> Iterator[Kernel]:
    g, filters = Geometry.of(node).lying_flat, prepare(node)
    if not filters or g.groups > 1 or g.filters < _PAIR or filters.products.fits_nibbles:
        return
    for t, block in product(_tilings(g, filters), _BLOCKS):
        for batch in batch_sizes(math.ceil(len(t.origins) / block), _BATCH_BLOCKS):
            yield _Winograd(t, block, batch, stores_transformed=False).kernel(node)
        yield _Winograd(t, block, 1, stores_transformed=True).kernel(node)
