"""Depthwise layers with few outputs, such as the one row of a streaming model, four channels at a time.

Nothing is loaded twice, so there is nothing to keep in registers. The words of two taps are regrouped into a pair of
values for each channel, which one SMLAD takes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.depthwise_filters import GainedFilters, doubled, gained
from edgegait.backends.c.kernels.filters import Filters, int32, prepare, words
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.scheduler import Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Conv

_LANES = 4


def _widen(r: Routine, word: Register, byte: int) -> Register:
    """That byte of each halfword."""
    return r.op("sxtb16", word, *(["ror #8"] if byte else []))


@dataclass(frozen=True)
class _Quads:
    g: Geometry
    filters: GainedFilters
    offsets: list[int]  # Of the taps that lie inside the input, from the first window's corner.
    taps: list[int]
    zero_point: int
    weight_bytes: int  # Weights of one byte have no gain, and are widened as they are used.

    def stream(self, first: int) -> np.ndarray:
        """For four filters: their biases, the weights of each pair of taps, the odd tap's, multipliers and shifts."""
        group, f = slice(first, first + _LANES), self.filters
        padding = np.delete(f.weights[group], self.taps, axis=1).sum(1)
        bias, weights = f.bias[group] + self.zero_point * padding, f.weights[group][:, self.taps]
        if self.weight_bytes == 1:
            bias, weights = bias // 2, weights // 2
        weights = np.pad(weights, ((0, -len(weights) % 2), (0, 0)))
        paired = weights[:, : len(self.taps) // 2 * 2].reshape(len(weights) // 2, 2, -1, 2)
        if self.weight_bytes == 1:
            pairs = paired.transpose(2, 0, 3, 1).astype(np.int8)
        else:
            pairs = paired.transpose(2, 0, 1, 3).astype("<i2")
        odd = weights[:, len(self.taps) // 2 * 2 :].astype("<i2")
        shifts = [] if f.shared_shift else [f.shifts[group].astype(np.uint8)]
        return words(int32(bias), pairs, odd, int32(f.multiplier[group]), *shifts)

    def convolve(self, r: Routine) -> None:
        g = self.g
        x, y, table = r.pointers("const int8_t *x", "int8_t *y", "const uint32_t *filters")
        for _ in r.walk(g.rows.positions, (x, g.rows.stride * g.row_values)):
            for _ in r.walk(g.columns.positions, (x, g.columns.stride * g.channels)):
                table_bytes = 0
                for lanes, times in pieces(g.channels, _LANES):
                    for _ in r.repeat(times):
                        self._outputs(r, x, y, table, lanes)
                    table_bytes += times * self.stream(g.channels - lanes).nbytes
                x.skip(-g.channels)
                table.skip(-table_bytes)

    def _outputs(self, r: Routine, x: Pointer, y: Pointer, table: Pointer, lanes: int) -> None:
        sums = [r.load(table, 4 * lane) for lane in range(lanes)]
        table.skip(4 * lanes)
        pairs, steps = len(self.offsets) // 2, set(np.diff(self.offsets).tolist())
        if len(steps) == 1:
            for _ in r.walk(pairs, (x, 2 * min(steps))):
                self._pair(r, x, self.offsets[:2], table, sums)
        else:
            for pair in range(pairs):
                self._pair(r, x, self.offsets[2 * pair : 2 * pair + 2], table, sums)
        if len(self.offsets) % 2:
            self._single(r, x, table, sums)
        for lane, total in enumerate(sums):
            multiplier = r.load(table, 4 * lane)
            shift = None if self.filters.shared_shift else r.load(table, 4 * lanes + lane, "ldrb")
            gained_total = r.shift_left(total, 2 - self.weight_bytes)
            r.store(self.filters.requantize(r, gained_total, multiplier, shift), y, lane, "strb")
        table.skip(4 * lanes + 4 * (not self.filters.shared_shift))
        x.skip(lanes)
        y.skip(lanes)

    def _pair(self, r: Routine, x: Pointer, offsets: list[int], table: Pointer, sums: list[Register]) -> None:
        first, second = (r.load(x, offset) for offset in offsets)
        count = len(sums) if self.weight_bytes == 2 else math.ceil(len(sums) / 2)
        weights = [r.load(table, 4 * word) for word in range(count)]
        halves = [r.op("pkhbt", first, second, "lsl #16")]
        halves += [r.op("pkhtb", second, first, "asr #16")] if len(sums) > 2 else []
        for lane, total in enumerate(sums):
            weight = weights[lane] if self.weight_bytes == 2 else _widen(r, weights[lane // 2], lane % 2)
            r.op("smlad", _widen(r, halves[lane // 2], lane % 2), weight, total, into=total)
        table.skip(4 * self.weight_bytes * math.ceil(len(sums) / 2))

    def _single(self, r: Routine, x: Pointer, table: Pointer, sums: list[Register]) -> None:
        word = r.load(x, self.offsets[-1])
        weights = [r.load(table, 4 * half) for half in range(math.ceil(len(sums) / 2))]
        values = cache(lambda byte: _widen(r, word, byte))
        for lane, total in enumerate(sums):
            r.op(f"smla{'bt'[lane // 2]}{'bt'[lane % 2]}", values(lane % 2), weights[lane // 2], total, into=total)
        table.skip(4 * len(weights))

    def kernel(self, node: Node) -> Kernel:
        g, taps = self.g, len(self.taps)

        def code(c: Unit) -> str:
            table = c.table("filters", np.concatenate([self.stream(first) for first in range(0, g.filters, _LANES)]))
            return f"{c.routine('convolve', self.convolve)}(x0, y, {table});"

        quads, unaligned = math.ceil(g.channels / _LANES), 1.2 * bool(g.channels % _LANES)
        rescaling = self.filters.cycles + 3 + (not self.filters.shared_shift) + 2 - self.weight_bytes
        quad_cycles = taps * (10.7 - self.weight_bytes + unaligned) + _LANES * rescaling + 10
        table_bytes = quads * self.stream(0).nbytes
        return Kernel(
            f"four channels at a time, {8 * self.weight_bytes}-bit weights",
            twin(node, g),
            g.pixels * quads * quad_cycles + 25,
            flash_bytes=table_bytes + (220 + 34 * min(taps, 12)) * len(pieces(g.channels, _LANES)),
            tuned=code,
            overlap=Overlap(g.lead()),
            flash_reads=g.pixels * table_bytes / 4,
            load_runs=g.pixels * quads * taps / 2,
        )


def _quads(node: Node, g: Geometry, filters: Filters) -> Iterator[_Quads]:
    inside = [(row, column) for row in g.rows.real_taps(0) for column in g.columns.real_taps(0)]
    taps = [row * g.columns.taps + column for row, column in inside]
    offsets = [
        g.rows.source(0, row) * g.row_values + g.columns.source(0, column) * g.channels for row, column in inside
    ]
    if taps:
        yield _Quads(g, gained(filters), offsets, taps, node.inputs[0].q.zero_point, 2)
        yield _Quads(g, doubled(filters), offsets, taps, node.inputs[0].q.zero_point, 1)


@kernels_for(Conv)
def across_channels(node: Node) -> Iterator[Kernel]:
    """Every window must have the same taps in the padding."""
    g, filters = Geometry.of(node), prepare(node)
    is_uniform = all(axis.real_taps(0) == axis.real_taps(axis.positions - 1) for axis in (g.rows, g.columns))
    if filters and g.groups == g.channels == g.filters and is_uniform:
        yield from (choice.kernel(node) for choice in _quads(node, g, filters))
