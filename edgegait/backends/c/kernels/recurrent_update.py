"""The update of integer LSTM and GRU units from their sums, in assembly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernels import gate_curves
from edgegait.backends.c.kernels.gate_curves import Lanes
from edgegait.backends.c.kernels.recurrent_products import Product
from edgegait.backends.c.kernels.rescaling import Rescaler, fits
from edgegait.backends.c.scheduler import Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ir.fixedpoint import Rescale, sigmoid16, tanh16
from edgegait.ops.recurrent import Lstm, Recurrent, gate_rescale

_LANES = 2
_INT16 = np.arange(-(1 << 15), 1 << 15)
_SIGN_WEIGHT = 2 << 16  # In the top half of an LSTM's gate, where SMLAD multiplies it by a value's sign.


@dataclass(frozen=True)
class Cells:
    """A step's sums of both products lie side by side, the input's first if time runs backwards.

    A finished gate takes the place of its recurrent sums. Cells are int32.
    """

    node: Node
    products: list[Product]  # Empty if the sums have already been rescaled to gates.
    looks_up: bool = False  # Sigmoid and tanh each have a table of all int16 values.

    @cached_property
    def _rescales(self) -> list[Rescale]:
        x, weights, recurrent, *_ = self.node.inputs
        return [gate_rescale(x.q, weights), gate_rescale(self.node.output.q, recurrent)]

    @property
    def units(self) -> int:
        return self.node.inputs[2].shape[1]

    def offset(self, product: int, gate: int = 0) -> int:
        """In bytes, from the start of a step's sums."""
        assert isinstance(self.node.op, Recurrent)
        return 4 * (len(self.node.inputs[2].values) * (product == self.node.op.reverse) + gate * self.units)

    @property
    def is_safe(self) -> bool:
        """Whether each gate has one scale, and no input can overflow a rescale."""
        op = self.node.op
        assert isinstance(op, Recurrent)
        by_gate = [part.reshape(-1, self.units) for each in self._rescales for part in (each.multiplier, each.shift)]
        is_uniform = not any(np.ptp(part, axis=1).any() for part in by_gate)
        is_usual = not isinstance(op, Lstm) or -15 <= op.cell_exponent <= -1
        sums_fit = all(
            fits(each, made.products.peak) for each, made in zip(self._rescales, self.products, strict=False)
        )
        return (
            (not self.products or (is_uniform and sums_fit)) and is_usual and int(op.state_rescale(self.node).shift) < 0
        )

    @cached_property
    def peaks(self) -> list[int]:
        """The most that each product can add to any gate, before saturation."""
        pairs = zip(self._rescales, self.products, strict=False)
        return [int(np.abs(rescale(made.products.extremes)).max()) for rescale, made in pairs] or [1 << 15] * 2

    @property
    def _is_tanh(self) -> list[bool]:
        """For each gate that depends on its own sums alone."""
        return [False, False, True, False] if isinstance(self.node.op, Lstm) else [False, False]

    @property
    def _last_exponent(self) -> int:
        """Of what the last tanh takes."""
        return self.node.op.cell_exponent if isinstance(self.node.op, Lstm) else -12

    @property
    def cycles(self) -> float:
        """For one step."""
        gates, curve = len(self._is_tanh), 3 if self.looks_up else 7
        is_doubled = bool(self.products) and self.products[0].scale_bits == 1
        return (
            self.units * ((gates + 1) * curve + (12 if is_doubled else 13) * gates + (20 if gates == 4 else 42))
            + 35 * gates
        )

    @property
    def flash_bytes(self) -> int:
        return 1800 + (
            2 * len(_INT16) * (2 + (self._last_exponent != -12)) if self.looks_up else gate_curves.table().size * 4
        )

    def _table(self, c: Unit, is_tanh: bool, exponent: int = -12) -> str:
        """A pointer to the entry for zero."""
        if self.looks_up:
            values = tanh16(_INT16, exponent) if is_tanh else sigmoid16(_INT16)
            return f"{c.table('curve', values, 'int16')} + {len(_INT16) // 2}"
        return f"{c.table('curve', gate_curves.table())} + {len(gate_curves.table()) // 2}"

    def _base(self, r: Routine, centre: Pointer, is_tanh: bool) -> Register:
        return centre.register if self.looks_up else gate_curves.base(r, centre.register, is_tanh)

    def statements(self, c: Unit, calls: int) -> str:
        """One step, from `sums`. Gates whose rescales shift alike share a routine."""
        lines = []
        for gate, is_tanh in enumerate(self._is_tanh):
            routine = c.routine("gate", partial(self._gate, gate=gate), calls)
            rescales = (self.rescale(product, gate) for product in (0, 1))
            multipliers = (
                c.table("multipliers", [each.multiplier for each in rescales], "int32") if self.products else 0
            )
            lines.append(f"{routine}(sums + {gate * self.units}, {multipliers}, {self._table(c, is_tanh)});")
        update = c.routine("update", self._update, calls)
        return "\n".join([*lines, f"{update}(sums, cell, state, {self._table(c, True, self._last_exponent)});"])

    def _adder(self, r: Routine, gate: int, multipliers: Pointer) -> Callable[[Register, Register], Register]:
        """Rescales two sums and adds them. One that no input can take past int16 is not saturated."""
        rescalers = [Rescaler(r, self.rescale(each, gate), multiplier=r.load(multipliers, 4 * each)) for each in (0, 1)]
        larger, smaller = np.argsort(self.peaks)[::-1]
        bits, right = [made.scale_bits for made in self.products], rescalers[smaller].right

        def add(*sums: Register) -> Register:
            part = rescalers[larger](sums[larger], bits[larger], saturate_bits=16)
            if self.peaks[smaller] < 1 << 15 and right:
                return r.op("add", part, rescalers[smaller].unshifted(sums[smaller], bits[smaller]), f"asr #{right}")
            return r.op("add", part, rescalers[smaller](sums[smaller], bits[smaller], saturate_bits=16))

        return add

    def _gate(self, r: Routine, gate: int) -> None:
        """One pass for each gate keeps its constants in registers."""
        sums, multipliers, curve = r.pointers("int32_t *sums", "const int32_t *multipliers", "const void *curve_centre")
        r.expect_eviction()
        is_tanh = self._is_tanh[gate]
        add = self._adder(r, gate, multipliers) if self.products else partial(r.op, "add")
        table = self._base(r, curve, is_tanh)
        for lanes, times in pieces(self.units, _LANES):
            for _ in r.repeat(times):
                step = _Step(self, r, sums, table, lanes)
                totals = list(map(add, step.load(0, 0), step.load(1, 0)))
                step.store(step.tanh(totals) if is_tanh else step.sigmoid(totals), sums, self.offset(1))
                sums.skip(4 * lanes)

    def _update(self, r: Routine) -> None:
        sums, cells = r.pointers("const int32_t *sums", "int32_t *cells")
        state, curve = r.pointers("void *state", "const void *curve_centre")
        op, zero_point = self.node.op, self.node.output.q.zero_point
        assert isinstance(op, Recurrent)
        rescaler = Rescaler(r, op.state_rescale(self.node), zero_point)
        table = self._base(r, curve, is_tanh=True)
        store, value_bytes = ("strh", 2) if self.node.is_int16 else ("strb", 1)
        for lanes, times in pieces(self.units, _LANES):
            for _ in r.repeat(times):
                step = _Step(self, r, sums, table, lanes)
                values, scale_bits = (step.lstm(op, cells), 0) if isinstance(op, Lstm) else (step.gru(cells), -15)
                for lane, value in enumerate(values):
                    r.store(
                        rescaler(value, scale_bits, saturate_bits=8 * value_bytes), state, lane * value_bytes, store
                    )
                sums.skip(4 * lanes)
                cells.skip(4 * lanes)
                state.skip(lanes * value_bytes)

    def rescale(self, product: int, gate: int) -> Rescale:
        each = self._rescales[product]
        return Rescale(each.multiplier[gate * self.units], each.shift[gate * self.units])


@dataclass(frozen=True)
class _Step:
    cells: Cells
    r: Routine
    sums: Pointer
    curve: Register
    lanes: int

    def lstm(self, op: Lstm, cells: Pointer) -> Lanes:
        """The new state at 2**-30."""
        r, in_top_half, right = self.r, not self.cells.looks_up, 30 + op.cell_exponent
        gate_offset, lanes = partial(self.cells.offset, 1), range(0, 4 * self.lanes, 4)
        candidates = [r.load(self.sums, gate_offset(2) + at + 2 * in_top_half, "ldrsh") for at in lanes]
        gates = self.load(1, 0)
        added = self._each(self._multiplier(right), gates, candidates)
        keep, cell = self._multiplier(15), []
        for at, value in zip(lanes, added, strict=True):
            kept = keep(r.load(self.sums, gate_offset(1) + at), r.load(cells, at))
            cell.append(r.op("ssat", 16, r.op("add", r.op("asr", value, right), kept, "asr #15")))
        for bound, end, beyond in zip(op.cell_bounds, (-32768, 32767), ("lt", "gt"), strict=True):
            if bound != end:
                limit = r.held(bound)
                for value in cell:
                    r.limit(value, beyond, limit)
        self.store(cell, cells)
        multiply = partial(r.op, "smultb" if in_top_half else "smulbb")
        return self._each(multiply, self.tanh(cell, op.cell_exponent), self.load(1, 3))

    def gru(self, cells: Pointer) -> Lanes:
        """The new state at 2**-15."""
        r = self.r

        def scaled(gate: Register, value: Register) -> Register:
            rounded = r.op("add", r.add(r.op("mul", gate, value), 1 << 14), value, "asr #31")
            return r.op("asr", rounded, 15)

        recalled = self._each(scaled, self.load(1, 0), self._part(1, 2))
        candidate = self.tanh(self._each(partial(r.op, "add"), self._part(0, 2), recalled))
        candidate = [r.shift_left(value, 0 if self.cells.looks_up else -16) for value in candidate]
        update = self.load(1, 1)
        change = self._each(lambda old, new: r.op("sub", old, new), self._words(cells), candidate)
        cell = self._each(lambda new, gate, value: r.op("add", new, scaled(gate, value)), candidate, update, change)
        self.store(cell, cells)
        return cell

    def _each(self, function: Callable[..., Register], *values: Lanes) -> Lanes:
        return list(map(function, *values))

    def _words(self, pointer: Pointer, offset: int = 0) -> Lanes:
        return [self.r.load(pointer, offset + 4 * lane) for lane in range(self.lanes)]

    def load(self, product: int, gate: int) -> Lanes:
        return self._words(self.sums, self.cells.offset(product, gate))

    def store(self, values: Lanes, pointer: Pointer, offset: int = 0) -> None:
        for lane, value in enumerate(values):
            self.r.store(value, pointer, offset + 4 * lane)

    def _part(self, product: int, gate: int) -> Lanes:
        if not self.cells.products:
            return self.load(product, gate)
        sums, rescaler = self.load(product, gate), Rescaler(self.r, self.cells.rescale(product, gate))
        return [rescaler(value, self.cells.products[product].scale_bits, saturate_bits=16) for value in sums]

    def _multiplier(self, right: int) -> Callable[[Register, Register], Register]:
        """A gate times a value, ready to shift right. Both roundings become one constant, less two if negative."""
        half = self.r.constant((1 << right - 1) + 1)
        return lambda gate, value: self.r.op("smlad", gate, value, half)

    def _looked_up(self, values: Lanes) -> Lanes:
        return [self.r.look_up(self.curve, value, "ldrsh") for value in values]

    @property
    def _peak(self) -> int:
        """Of a gate's sum. Often no input can take it past int16."""
        return sum(self.cells.peaks) + 1

    def _saturated(self, sums: Lanes) -> Lanes:
        return [self.r.op("ssat", 16, value) for value in sums] if self._peak >= 1 << 15 else sums

    def sigmoid(self, sums: Lanes) -> Lanes:
        values, sign_weight = self._saturated(sums), _SIGN_WEIGHT * isinstance(self.cells.node.op, Lstm)
        if self.cells.looks_up:
            return [self.r.add(value, sign_weight) for value in self._looked_up(values)]
        return gate_curves.sigmoid(self.r, self.curve, values, sign_weight)

    def tanh(self, values: Lanes, exponent: int | None = None) -> Lanes:
        """Of a gate's sums, or of int16 cells at 2**exponent. Unless it is looked up, it is in the top half."""
        if self.cells.looks_up:
            return self._looked_up(self._saturated(values) if exponent is None else values)
        # A GRU's update has no register to spare for the constants that a low peak would have it hold.
        peak = self._peak if exponent is None and isinstance(self.cells.node.op, Lstm) else 1 << 16
        return gate_curves.tanh(self.r, self.curve, values, -12 if exponent is None else exponent, peak)
