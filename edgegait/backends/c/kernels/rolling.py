"""Small filters that read one channel, as in depthwise layers, with all their weights in registers.

A row of the output is one pass along the input. Each value is loaded once for that row, and goes into every partial sum
that needs it; the sums then roll forward by one place, and the oldest is an output. Padding is never multiplied:
the windows at the edges start from biases that include it.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.kernels.depthwise_filters import GainedFilters, doubled, gained
from edgegait.backends.c.kernels.filters import int32, prepare, words
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.kernels.linear import twin
from edgegait.backends.c.scheduler import REGISTER_COUNT, Address, Register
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


@dataclass(frozen=True)
class _Role:
    """What one partial sum takes from the columns of one stride."""

    phases: tuple[int, ...]
    starts: range | None  # If the sum starts here, its window's real columns, which pick its bias.
    ends: bool


@dataclass(frozen=True)
class _Rolling:
    g: Geometry
    filters: GainedFilters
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
        return [*pairs, *([] if self.filters.shared_shift else [None]), *singles]

    @property
    def weight_words(self) -> int:
        return math.ceil(len(self.halves) / 2)

    def _taps(self, operand: _Operand, stage: int) -> list[int]:
        return [row * self.g.columns.taps + stage * self.g.columns.stride + operand.phase for row in operand.rows]

    def stream(self, index: int) -> np.ndarray:
        f, weights = self.filters, self.filters.weights[index]
        halves = [f.shifts[index] if tap is None else weights[tap] for tap in self.halves]
        return words(int32(f.bias[index]), int32(f.multiplier[index]), np.array(halves, "<i2"))

    def convolve(self, r: Routine) -> None:
        g, rows = self.g, self.g.rows
        x_slot, y_slot, stream_slot = map(r.park, r.pointers("const int8_t *x", "int8_t *y", "const uint32_t *filters"))
        edges = {taps: r.slot() for taps, _ in g.columns.runs if len(taps) < g.columns.taps}
        inner_bias = r.slot()
        for _ in r.repeat(g.groups):
            for _ in r.repeat(g.group_filters):
                with r.using(stream_slot) as stream:
                    bias, multiplier, *weights = (r.load(stream, 4 * word) for word in range(2 + self.weight_words))
                    stream.skip(4 * (2 + self.weight_words))
                x, y = r.fetch(x_slot), r.fetch_and_step(y_slot, 1)
                if len(rows.runs) > 1:
                    r.emit("str", bias, inner_bias)
                for real_rows, run in rows.runs:
                    bias = r.op("ldr", inner_bias) if run.start else bias
                    padded_rows = set(range(rows.taps)) - set(real_rows)
                    bias = self._with_padding(r, bias, weights, padded_rows, range(g.columns.taps))
                    for real_columns, slot in edges.items():
                        padded_columns = set(range(g.columns.taps)) - set(real_columns)
                        r.emit("str", self._with_padding(r, bias, weights, real_rows, padded_columns), slot)
                    for _ in r.walk(len(run), (x, rows.stride * g.row_values)):
                        self._row(r, x, y, run.start, [bias, multiplier, *weights], edges)
            r.fetch_and_step(x_slot, 1)

    def _multiply(self, r: Routine, value: Register, taps: list[int], weights: list[Register], *sums: Register) -> None:
        """`sums` are the target and what is added to the products."""
        word, half = divmod(self.halves.index(taps[0]), 2)
        r.emit("smlad" if len(taps) == 2 else ("smlabb", "smlabt")[half], sums[0], value, weights[word], sums[1])

    def _with_padding(
        self, r: Routine, bias: Register, weights: list[Register], rows: Collection[int], columns: Collection[int]
    ) -> Register:
        """The bias plus the products of these taps, which see the input's zero point."""
        taps = sorted((row * self.g.columns.taps + column for row in rows for column in columns), key=self.halves.index)
        if not taps or not self.zero_point:
            return bias
        zero_point, total = r.constant(self.zero_point), Register()
        for tap in taps:
            self._multiply(r, zero_point, [tap], weights, total, bias)
            bias = total
        return total

    def _roles(self, block: int) -> tuple[_Role | None, ...]:
        """What each stage does with the columns of one stride."""
        columns, roles = self.g.columns, list[_Role | None]()
        for stage in range(self.stages):
            real = columns.real_taps(block - stage) if 0 <= block - stage < columns.positions else range(0)
            phases = tuple(tap % columns.stride for tap in real if tap // columns.stride == stage)
            is_first, is_last = (bool(phases) and real[end] // columns.stride == stage for end in (0, -1))
            roles.append(_Role(phases, real if is_first else None, is_last) if phases else None)
        return tuple(roles)

    def _row(
        self, r: Routine, x: Pointer, y: Pointer, row: int, constants: list[Register], edges: dict[range, Address]
    ) -> None:
        g, columns, (bias, multiplier, *weights) = self.g, self.g.columns, constants
        shift = None if self.filters.shared_shift else weights[self.halves.index(None) // 2]
        real_rows = g.rows.real_taps(row)
        operands = [replace(each, rows=tuple(n for n in each.rows if n in real_rows)) for each in self.operands]
        operands = [each for each in operands if each.rows]

        def step(block: int, roles: tuple[_Role | None, ...], before: list[Register], sums: list[Register]) -> None:
            for operand in operands:
                takers = [(stage, role) for stage, role in enumerate(roles) if role and operand.phase in role.phases]
                if not takers:
                    continue
                start = columns.source(block, operand.phase) * g.channels
                values = [r.load(x, start + g.rows.source(row, n) * g.row_values, "ldrsb") for n in operand.rows]
                joined = r.op("pkhbt", *values, "lsl #16") if len(values) == 2 else values[0]
                for stage, role in reversed(takers):
                    own = [each for each in operands if each.phase in role.phases]
                    if operand is not own[0]:
                        so_far = sums[stage]
                    elif role.starts is None:
                        so_far = before[stage - 1]
                    else:
                        so_far = r.op("ldr", edges[role.starts]) if role.starts in edges else bias
                    self._multiply(r, joined, self._taps(operand, stage), weights, sums[stage], so_far)
                    if role.ends and operand is own[-1]:
                        result = self.filters.requantize(r, sums[stage], multiplier, shift)
                        r.store(result, y, (block - stage) * g.filters, "strb")

        partials: list[Register] = []
        for roles, run in groupby(range(columns.positions + self.stages - 1), self._roles):
            block, *others = run
            # A loop must leave each partial sum in the register where it found it.
            carried = partials if others else []
            for _ in r.walk(1 + len(others), (x, columns.stride * g.channels), (y, g.filters)):
                sums = [
                    carried[stage] if stage < len(carried) and role and not role.ends else Register()
                    for stage, role in enumerate(roles)
                ]
                step(block, roles, partials, sums)
                partials = sums
        y.skip(columns.positions * g.filters)

    def kernel(self, node: Node) -> Kernel:
        g = self.g

        def code(c: Unit) -> str:
            table = c.table("filters", np.concatenate([self.stream(index) for index in range(g.filters)]))
            return f"{c.routine('convolve', self.convolve)}(x0, y, {table});"

        loading = sum(2 * len(operand.rows) - 0.5 for operand in self.operands)
        per_output = loading + sum(operand.stages for operand in self.operands) + self.filters.cycles
        per_row = g.columns.positions * per_output + (0 if g.columns.is_padded else (self.stages - 1) * loading) + 6
        row_kinds, table_bytes = len(g.rows.runs), 4 * g.filters * (2 + self.weight_words)
        return Kernel(
            "weights in registers, rolling sums",
            twin(node, g),
            g.filters * (g.rows.positions * per_row + 30 + 4 * row_kinds * len(g.columns.runs)),
            flash_bytes=table_bytes + 150 + round(row_kinds * 4 * per_output * (self.stages + 0.5)),
            tuned=code,
            overlap=Overlap(g.lead(), g.channels) if g.channels == g.filters else None,
            flash_reads=table_bytes / 4,
            load_runs=g.filters * g.pixels * len(self.operands) / 2,
        )


@kernels_for(Conv)
def rolling(node: Node) -> Iterator[Kernel]:
    g, filters = Geometry.of(node), prepare(node)
    if not (filters and g.depth == 1 and g.columns.dilation == 1 and g.sees_input_everywhere):
        return
    choice = _Rolling(g, doubled(filters), node.inputs[0].q.zero_point)
    if choice.weight_words + choice.stages + _OTHER_REGISTERS <= REGISTER_COUNT:
        yield replace(choice, filters=gained(filters)).kernel(node)
