"""Recurrent layers over [time, channels]. Each call starts from a zero state.

In int8, a gate's weights share one scale, gates are int16 at 2**-12 before their activation and 2**-15 after it, and
the state that is fed back has the output's quantization.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Node, Op, Quant, Scaling, Shape, Tensor
from edgegait.ir.fixedpoint import Rescale, rounding_shift, saturate, sigmoid16, tanh16
from edgegait.ops.activations import sigmoid
from edgegait.ops.common import centred, clamp, require, to_int8
from edgegait.ops.linear import matrix_product

GATE_SCALE = 2.0**-12


def gate_rescale(x: Quant, weights: Tensor) -> Rescale:
    """From each row's accumulator to int16. TFLite Micro rounds the product of the scales to float32."""
    scales = np.broadcast_to(np.array(weights.q.scales, np.float32), weights.shape[:1])
    return Rescale.of(np.float32(x.scale) * scales / GATE_SCALE)


def _gate_function(x: Tensor, weights: Tensor, bias: np.ndarray | int) -> Callable[[np.ndarray], np.ndarray]:
    rescale, matrix = gate_rescale(x.q, weights), weights.values.astype(np.float64)

    def gates(values: np.ndarray) -> np.ndarray:
        sums = matrix_product(centred(values, x).astype(np.float64), matrix).astype(np.int64)
        return saturate(rescale(sums + bias), 16)

    return gates


def _split(gates: Array, count: int) -> tuple[Array, ...]:
    return array_namespace(gates).unstack(gates.reshape(len(gates), count, -1), axis=1)


@dataclass(frozen=True, kw_only=True)
class Recurrent(Op):
    """Inputs are x, weights of [gates * units, channels], recurrent weights of [gates * units, units], and biases."""

    reverse: bool = False  # Runs from the last step to the first; outputs stay in time order.
    last_only: bool = False  # Gives the final state, [units], in place of [time, units].

    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    @property
    def gates(self) -> int:
        raise NotImplementedError

    def shape(self, x: Tensor, weights: Tensor, recurrent: Tensor, *biases: Tensor) -> Shape:
        require(len(x.shape) == len(recurrent.shape) == 2, "a recurrent layer takes [time, channels]")
        rows, units = recurrent.shape
        require(rows == self.gates * units and weights.shape == (rows, x.shape[1]), "the weights do not fit the input")
        require(all(bias.shape == (rows,) for bias in biases), "a bias needs one value for each gate and unit")
        return (units,) if self.last_only else (x.shape[0], units)

    def macs(self, node: Node) -> int:
        x, weights, recurrent, *_ = node.inputs
        return x.shape[0] * (weights.size + recurrent.size)

    def state_rescale(self, node: Node) -> Rescale:
        """From the new state at 2**-30 to output steps."""
        return Rescale.of(2.0**-30 / node.output.q.scale)

    def in_running_order(self, sequence: Array) -> tuple[Array, ...]:
        return array_namespace(sequence).unstack(sequence, axis=1)[:: -1 if self.reverse else 1]

    def collect(self, states: list[Array]) -> Array:
        if self.last_only:
            return states[-1]
        return array_namespace(states[0]).stack(states[:: -1 if self.reverse else 1], axis=1)

    def steps(self, *inputs: Array, settle: Callable[[Array], Array] = ...) -> Iterator[tuple[Array, Array]]:
        """The float (state, cell) after each step. `settle` acts on each new state: QAT rounds it there."""
        raise NotImplementedError

    def forward(self, *inputs: Array) -> Array:
        return self.collect([state for state, _ in self.steps(*inputs)])


@dataclass(frozen=True)
class Lstm(Recurrent):
    """Gates are in the order input, forget, candidate, output. There is one bias, at the input product's scale."""

    cell_exponent: int = -11  # The int16 cell has a scale of 2**cell_exponent.
    cell_clip: float = 0.0  # Zero: none.

    @property
    def gates(self) -> int:
        return 4

    def steps(self, *inputs: Array, settle: Callable[[Array], Array] = lambda x: x) -> Iterator[tuple[Array, Array]]:
        x, weights, recurrent, bias = inputs
        xp = array_namespace(x)
        state = cell = xp.zeros((len(x), recurrent.shape[1]), dtype=x.dtype)
        for fed in self.in_running_order(matrix_product(x, weights) + bias):
            admit, forget, candidate, emit = _split(fed + state @ recurrent.T, 4)
            cell = sigmoid(forget) * cell + sigmoid(admit) * xp.tanh(candidate)
            cell = clamp(cell, (-self.cell_clip, self.cell_clip)) if self.cell_clip else cell
            state = settle(sigmoid(emit) * xp.tanh(cell))
            yield state, cell

    @property
    def cell_bounds(self) -> tuple[int, int]:
        limit = int(min(self.cell_clip / 2.0**self.cell_exponent, 32767))
        return (-limit, limit) if self.cell_clip else (-32768, 32767)

    def integer(self, node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        source, weights, recurrent, bias = node.inputs
        from_input, from_state = _gate_function(source, weights, bias.values), _gate_function(node.output, recurrent, 0)
        keep, add = Rescale.of(2.0**-15), Rescale.of(2.0 ** (-30 - self.cell_exponent))
        to_state = self.state_rescale(node)
        cell = np.zeros((len(x), recurrent.shape[1]), np.int64)
        states = [cell + node.output.q.zero_point]
        for step in self.in_running_order(x):
            admit, forget, candidate, emit = _split(saturate(from_input(step) + from_state(states[-1]), 16), 4)
            kept, added = keep(sigmoid16(forget) * cell), add(sigmoid16(admit) * tanh16(candidate))
            cell = np.clip(saturate(kept, 16) + saturate(added, 16), *self.cell_bounds)
            states.append(to_int8(to_state(tanh16(cell, self.cell_exponent) * sigmoid16(emit)), node.output))
        return self.collect(states[1:])


@dataclass(frozen=True)
class Gru(Recurrent):
    """Gates are in the order reset, update, candidate, and the reset acts after the recurrent product.

    There are two biases: one for the input product and one for the recurrent product, each at that product's scale.
    TFLite Micro has no GRU, so the int8 form is the LSTM's, with an int16 copy of the state at 2**-15 as its cell.
    """

    @property
    def gates(self) -> int:
        return 3

    def steps(self, *inputs: Array, settle: Callable[[Array], Array] = lambda x: x) -> Iterator[tuple[Array, Array]]:
        x, weights, recurrent, bias, recurrent_bias = inputs
        xp = array_namespace(x)
        state = cell = xp.zeros((len(x), recurrent.shape[1]), dtype=x.dtype)
        for step in self.in_running_order(matrix_product(x, weights) + bias):
            fed, back = _split(step, 3), _split(state @ recurrent.T + recurrent_bias, 3)
            candidate = xp.tanh(fed[2] + sigmoid(fed[0] + back[0]) * back[2])
            cell = candidate + sigmoid(fed[1] + back[1]) * (cell - candidate)
            state = settle(cell)
            yield state, cell

    def integer(self, node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        source, weights, recurrent, bias, recurrent_bias = node.inputs
        from_input = _gate_function(source, weights, bias.values)
        from_state, to_state = _gate_function(node.output, recurrent, recurrent_bias.values), self.state_rescale(node)
        cell = np.zeros((len(x), recurrent.shape[1]), np.int64)
        states = [cell + node.output.q.zero_point]
        for step in self.in_running_order(x):
            fed, back = _split(from_input(step), 3), _split(from_state(states[-1]), 3)
            reset, update = (sigmoid16(saturate(fed[gate] + back[gate], 16)) for gate in (0, 1))
            candidate = tanh16(saturate(fed[2] + rounding_shift(reset * back[2], 15), 16))
            cell = candidate + rounding_shift(update * (cell - candidate), 15)
            states.append(to_int8(to_state(cell << 15), node.output))
        return self.collect(states[1:])
