"""Small filters that read one channel, as in depthwise layers, with all their weights in registers.

A row of the output is one pass along the input. Each value is loaded once for that row, and goes into every partial sum
that needs it; the sums then roll forward by one place, and the oldest is an output.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.filters import Filters, int32, prepare, words
from edgegait.backends.c.kernels.geometry import Axis, Geometry
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.kernels.rescaling import hold_within
from edgegait.backends.c.scheduler import REGISTER_COUNT, Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Conv

_OTHER_REGISTERS = 6  # Two pointers, the bias, the multiplier, and two loaded values.


@dataclass(frozen=True)
class _Operand:
    """One or two values of an input column, from these rows of the window."""

    phase: int  # The column within a stride.
    rows: tuple[int, ...]
    stages: int  # How many partial sums take it.


def _inside(axis: Axis, index: int) -> bool:
    return 0 <= index < axis.extent


@dataclass(frozen=True)
class _Rolling:
    g: Geometry
    filters: Filters
    zero_point: int

    @cached_property
    def operands(self) -> list[_Operand]:
        """Joining two values costs a cycle, and saves one at each use."""
        operands, rows = [], range(self.g.rows.taps)
        for phase in range(min(self.g.columns.stride, self.g.columns.taps)):
            stages = len(range(phase, self.g.columns.taps, self.g.columns.stride))
            size = 2 if stages > 1 else 1
            operands += [_Operand(phase, tuple(rows[row : row + size]), stages) for row in rows[::size]]
        return operands

    @property
    def stages(self) -> int:
        return self.operands[0].stages

    @cached_property
    def halves(self) -> list[int | None]:
        """The tap in each halfword of the weight registers: pairs first. None is the shift."""
        uses = [self._taps(operand, stage) for operand in self.operands for stage in range(operand.stages)]
        pairs, singles = ([tap for taps in uses if len(taps) == size for tap in taps] for size in (2, 1))
        return [*pairs, None, *singles]

    @property
    def weight_words(self) -> int:
        return math.ceil(len(self.halves) / 2)

    def _taps(self, operand: _Operand, stage: int) -> list[int]:
        return [row * self.g.columns.taps + stage * self.g.columns.stride + operand.phase for row in operand.rows]

    def stream(self, index: int) -> np.ndarray:
        """Weights and bias are doubled, as the high multiply wants its sum."""
        products, rescale = self.filters.products, self.filters.rescale
        halves = [-rescale.shift[index] - 1 if tap is None else 2 * products.weights[index, tap] for tap in self.halves]
        return words(int32(2 * products.bias[index]), int32(rescale.multiplier[index]), np.array(halves, "<i2"))

    def convolve(self, r: Routine) -> None:
        g, rows = self.g, self.g.rows
        x_slot, y_slot, stream_slot = map(r.park, r.pointers("const int8_t *x", "int8_t *y", "const uint32_t *filters"))
        for _ in r.repeat(g.groups):
            for _ in r.repeat(g.group_filters):
                with r.using(stream_slot) as stream:
                    constants = [r.load(stream, 4 * word) for word in range(2 + self.weight_words)]
                    stream.skip(4 * len(constants))
                x, y = r.fetch(x_slot), r.fetch_and_step(y_slot, 1)
                for _, run in groupby(range(rows.positions), lambda row: self._real(rows, row, range(rows.taps))):
                    row, *others = run
                    for _ in r.walk(1 + len(others), (x, rows.stride * g.row_values)):
                        self._row(r, x, y, row, constants)
            r.fetch_and_step(x_slot, 1)

    @staticmethod
    def _real(axis: Axis, position: int, taps: range) -> list[bool]:
        return [_inside(axis, axis.source(position, tap)) for tap in taps]

    def _row(self, r: Routine, x: Pointer, y: Pointer, row: int, constants: list[Register]) -> None:
        g, columns, (bias, multiplier, *weights) = self.g, self.g.columns, constants
        partials = [Register() for _ in range(self.stages - 1)]

        def active(block: int) -> range:
            """The stages that lead to an output which exists."""
            return range(max(0, block - columns.positions + 1), min(block + 1, self.stages))

        def value(block: int, phase: int, tap_row: int) -> Register:
            source_row, column = g.rows.source(row, tap_row), columns.source(block, phase)
            if _inside(g.rows, source_row) and _inside(columns, column):
                return r.load(x, source_row * g.row_values + column * g.channels, "ldrsb")
            return r.constant(self.zero_point)

        def step(block: int) -> None:
            sums = [*partials, Register()]
            for operand in (each for each in self.operands if each.stages > active(block).start):
                values = [value(block, operand.phase, tap_row) for tap_row in operand.rows]
                joined = r.op("pkhbt", *values, "lsl #16") if len(values) == 2 else values[0]
                for stage in (stage for stage in reversed(active(block)) if stage < operand.stages):
                    word, half = divmod(self.halves.index(self._taps(operand, stage)[0]), 2)
                    mnemonic = "smlad" if len(values) == 2 else ("smlabb", "smlabt")[half]
                    so_far = [bias, *sums][stage] if operand is self.operands[0] else sums[stage]
                    r.op(mnemonic, joined, weights[word], so_far, into=sums[stage])
            if self.stages - 1 in active(block):
                r.store(self._requantize(r, sums[-1], multiplier, weights[self.halves.index(None) // 2]), y, 0, "strb")
                y.skip(g.filters)

        def kind(block: int) -> tuple[range, list[bool]]:
            return active(block), self._real(columns, block, range(columns.stride))

        for _, run in groupby(range(columns.positions + self.stages - 1), kind):
            block, *others = run
            for _ in r.walk(1 + len(others), (x, columns.stride * g.channels)):
                step(block)

    def _requantize(self, r: Routine, total: Register, multiplier: Register, shift: Register) -> Register:
        """No register is left for the rounding constant, so it is added one bit before the end."""
        result = r.op("smmulr", total, multiplier)
        if not self.filters.drops_negatives:
            r.op("add", result, total, "asr #31", into=result)
        result = r.op("ssat", 8, r.add(r.op("asr", result, shift), 2 * self.filters.zero_point + 1), "asr #1")
        hold_within(r, result, self.filters.bounds)
        return result

    def kernel(self, node: Node) -> Kernel:
        g = self.g

        def code(c: Unit) -> str:
            table = c.table("filters", np.concatenate([self.stream(index) for index in range(g.filters)]))
            return f"{c.routine('convolve', self.convolve)}(x0, y, {table});"

        loading = sum(2 * len(operand.rows) - 0.4 for operand in self.operands)
        per_output = loading + sum(operand.stages for operand in self.operands) + self.filters.cycles
        per_row = g.columns.positions * per_output + (self.stages - 1) * loading + 8
        row_kinds, table_bytes = 1 + g.rows.positions - g.rows.inner_positions, 4 * g.filters * (2 + self.weight_words)
        return Kernel(
            "weights in registers, rolling sums",
            twin(node, g),
            g.filters * (g.rows.positions * per_row + 30),
            flash_bytes=table_bytes + 150 + round(min(row_kinds, g.rows.taps) * 4 * per_output * (self.stages + 0.5)),
            tuned=code,
            overlap=Overlap(g.lead(), g.channels) if g.channels == g.filters else None,
            flash_reads=table_bytes / 4,
        )


@kernels_for(Conv)
def rolling(node: Node) -> Iterator[Kernel]:
    g, filters = Geometry.of(node), prepare(node)
    if filters and g.depth == 1 and g.columns.dilation == 1:
        choice = _Rolling(g, filters, node.inputs[0].q.zero_point)
        if choice.weight_words + choice.stages + _OTHER_REGISTERS <= REGISTER_COUNT:
            yield choice.kernel(node)
