"""Recurrent layers in every form that frameworks give them, and their steps written out in plain operators.

These two operators never leave the front ends: `recurrence.settle_cells` finds the best form for each.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from edgegait.frontends import limits
from edgegait.frontends.emitter import Emitter, Value
from edgegait.ir import Builder, Node, Op, Shape, Tensor
from edgegait.ops.activations import Clamp, Sigmoid, Tanh
from edgegait.ops.arithmetic import Add, Binary, Multiply, Subtract
from edgegait.ops.common import require
from edgegait.ops.comparison import Compare
from edgegait.ops.linear import Dense
from edgegait.ops.movement import Concat
from edgegait.passes.repeats import in_step

GATES = {"Lstm": 4, "Gru": 3, "Rnn": 1}


class Operands(NamedTuple):
    """Gates are in the order of `ops.recurrent`."""

    x: Any  # [time, channels]
    weights: Any
    recurrent: Any
    bias: Any
    recurrent_bias: Any  # Only a GRU has any use for one.
    state: Any  # Before the first step: [units], constant or computed.
    cell: Any
    mask: Any  # [time]. Where it is 0, the step is skipped and the state stays.


@dataclass(frozen=True)
class Cell(Op):
    """Gives the state after each step, in time order."""

    kind: Literal["Lstm", "Gru", "Rnn"]
    reverse: bool = False
    carries_over: bool = False
    gate: Op = field(default_factory=Sigmoid)
    candidate: Op = field(default_factory=Tanh)
    of_cell: Op = field(default_factory=Tanh)
    resets_early: bool = False  # A GRU's reset gate acts before the recurrent product.
    clip: float | None = None  # Of what each function is given.
    is_coupled: bool = False  # An LSTM forgets as much as it admits.
    peepholes: tuple[float, ...] = ()  # Into the input, forget and output gates.

    @property
    def title(self) -> str:
        return self.kind

    @property
    def keeps_state(self) -> bool:
        return self.carries_over

    @property
    def is_usual(self) -> bool:
        return self == Cell(self.kind, self.reverse, self.carries_over)

    def shape(self, *inputs: Tensor) -> Shape:
        given = Operands(*inputs)
        (steps, channels), (rows, units) = given.x.shape, given.recurrent.shape
        require(rows == GATES[self.kind] * units and given.weights.shape == (rows, channels), "the weights do not fit")
        require(given.state.shape == given.cell.shape == (units,), "a state needs a value for each unit")
        return steps, units


@dataclass(frozen=True)
class FinalCell(Op):
    """Given the output of an LSTM, its cell after the last step."""

    def shape(self, states: Tensor) -> Shape:
        return states.shape[1:]


class Steps:
    """Writes one layer out. Its weights stay the same tensors in every step."""

    def __init__(self, builder: Builder, node: Node, given: Operands) -> None:
        assert isinstance(node.op, Cell)
        self.node, self.op, self.given, self.units = node, node.op, given, given.recurrent.shape[1]
        self.emit = Emitter(builder, node.name, node.output.name)

    def run(self) -> tuple[Tensor, Tensor, Value]:
        """Every state, and the final state and cell."""
        emit, given, count = self.emit, self.given, self.given.x.shape[0]
        limits.check_node_count(len(emit.builder.producer) + 6 * GATES[self.op.kind] * count)
        fed = emit.add(Dense(), given.x, given.weights, given.bias)
        counted = None if given.mask.is_constant else emit.binary(Compare("<"), 0.5, given.mask)
        advance = {"Lstm": self.lstm, "Gru": self.gru, "Rnn": self.rnn}[self.op.kind]
        state, cell, rows = _known(given.state), _known(given.cell), dict[int, Tensor]()
        for time in range(count)[:: -1 if self.op.reverse else 1]:
            if rows:  # The first step may start from constants, and so have fewer nodes.
                self.emit = Emitter(emit.builder, emit.name, in_step(self.node.output.name, time))
            new_state, new_cell = advance(self.row(fed, time), state, cell)
            if counted:
                taken = self.emit.take(counted, 0, [time])
                new_state = self.emit.where(taken, new_state, state)
                new_cell = self.emit.where(taken, new_cell, cell) if self.op.kind == "Lstm" else cell
            state, cell = new_state, new_cell
            rows[time] = self.emit.reshape(state, (1, -1))
        return emit.add(Concat(0), *(rows[time] for time in range(count))), state, cell

    def row(self, x: Tensor, time: int) -> Tensor:
        return self.emit.reshape(self.emit.take(x, 0, [time]), x.shape[1:])

    def gates(self, x: Any, first: int, count: int = 1) -> Any:
        kept = range(first * self.units, (first + count) * self.units)
        return self.emit.take(x, 0, kept) if isinstance(x, Tensor) else x[kept]

    def combine(self, op: Binary, a: Any, b: Any) -> Any:
        return self.emit.binary(op, a, b) if Tensor in (type(a), type(b)) else op.forward(a, b)

    def mixed(self, share: Tensor, new: Any, old: Any) -> Any:
        return self.combine(Add(), self.combine(Multiply(), self.combine(Subtract(), new, old), share), old)

    def product(self, state: Any, first: int = 0, count: int = 0) -> Any:
        """With all of the recurrent weights, or those of some gates."""
        weights, bias = self.given.recurrent, self.given.recurrent_bias
        if count:
            weights, bias = (self.gates(tensor.values, first, count) for tensor in (weights, bias))
        if isinstance(state, Tensor):
            return self.emit.add(Dense(), state, weights, bias)
        return _known(weights) @ state + _known(bias)

    def through(self, function: Op, x: Tensor) -> Tensor:
        limit = self.op.clip
        return self.emit.add(function, x if limit is None else self.emit.add(Clamp((-limit, limit)), x))

    def rnn(self, fed: Tensor, state: Any, cell: Any) -> tuple[Tensor, Any]:
        return self.through(self.op.candidate, self.combine(Add(), fed, self.product(state))), cell

    def gru(self, fed: Tensor, state: Any, cell: Any) -> tuple[Tensor, Any]:
        back = self.product(state, 0, 2 if self.op.resets_early else 0)
        gates = self.through(self.op.gate, self.combine(Add(), self.gates(fed, 0, 2), self.gates(back, 0, 2)))
        reset, update = self.gates(gates, 0), self.gates(gates, 1)
        if self.op.resets_early:
            remembered = self.product(self.combine(Multiply(), reset, state), 2, 1)
        else:
            remembered = self.combine(Multiply(), reset, self.gates(back, 2))
        candidate = self.through(self.op.candidate, self.combine(Add(), self.gates(fed, 2), remembered))
        return self.mixed(update, state, candidate), cell

    def lstm(self, fed: Tensor, state: Any, cell: Any) -> tuple[Tensor, Tensor]:
        sums = self.combine(Add(), fed, self.product(state))

        def gate(number: int, peephole: int, seen: Any) -> Tensor:
            x = self.gates(sums, number)
            if self.op.peepholes:
                weights = self.gates(np.array(self.op.peepholes), peephole)
                x = self.combine(Add(), x, self.combine(Multiply(), seen, weights))
            return self.through(self.op.gate, x)

        admit, candidate = gate(0, 0, cell), self.through(self.op.candidate, self.gates(sums, 2))
        if self.op.is_coupled:
            cell = self.mixed(admit, candidate, cell)
        else:
            kept = self.combine(Multiply(), gate(1, 1, cell), cell)
            cell = self.combine(Add(), kept, self.combine(Multiply(), admit, candidate))
        return self.combine(Multiply(), gate(3, 2, cell), self.emit.add(self.op.of_cell, cell)), cell


def _known(value: Any) -> Any:
    """The values of a constant, and anything else as it is."""
    return value.values if isinstance(value, Tensor) and value.is_constant else value
