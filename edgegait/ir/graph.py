"""Tensors, operators, nodes and graphs: static shapes, channels last, one sample at a time.

Shapes have no batch axis. The arrays that operators compute on do: axis 0 of an activation counts samples, while a
constant is passed as it is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

Shape = tuple[int, ...]
Array = Any  # A NumPy array or a torch tensor.
State = tuple[Array, ...] | None  # What a node keeps between calls, for each sequence. None before the first call.


class ShapeError(ValueError):
    """An operator cannot take the shapes that it was given."""


@dataclass(frozen=True)
class Quant:
    """real = scale * (integer - zero_point). Weights and biases may have one scale for each index of axis 0."""

    scales: tuple[float, ...]
    zero_point: int = 0
    dtype: str = "int8"

    @classmethod
    def of(cls, scales: Any, zero_point: int = 0, dtype: str = "int8") -> Quant:
        """Round the scales to float32, as every file format will."""
        return cls(tuple(np.asarray(scales, np.float32).ravel().tolist()), int(zero_point), dtype)

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only

    @property
    def limits(self) -> tuple[int, int]:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def _along_axis_0(self, rank: int) -> np.ndarray:
        return np.array(self.scales, np.float32).reshape((-1,) + (1,) * (rank - 1) if len(self.scales) > 1 else ())

    def quantize(self, real: Any) -> np.ndarray:
        """Round halves away from zero and saturate. NaN becomes the lowest integer."""
        with np.errstate(over="ignore"):
            steps = (np.asarray(real, np.float32) / self._along_axis_0(np.ndim(real))).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point
        return np.fmin(np.fmax(rounded, self.limits[0]), self.limits[1]).astype(self.dtype)

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.int64) - self.zero_point).astype(np.float32) * self._along_axis_0(integers.ndim)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An activation, or a constant if it has data. Tensors compare and hash by identity."""

    name: str
    shape: Shape
    dtype: str = "float32"
    quant: Quant | None = None
    data: np.ndarray | None = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many channels it has."""
        return self.shape[-1] if self.shape else 1

    @cached_property
    def size_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def values(self) -> np.ndarray:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def q(self) -> Quant:
        """The parameters of a tensor that is known to be quantized."""
        assert self.quant is not None, f"{self.name} is not quantized"
        return self.quant


def constant(name: str, data: Any, quant: Quant | None = None) -> Tensor:
    """A constant tensor. Floats become float32; integers keep their type."""
    array = np.asarray(data)
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")
    return Tensor(name, array.shape, array.dtype.name, quant and replace(quant, dtype=array.dtype.name), array)


class Scaling(Enum):
    """What an operator's integer form asks of its output's quantization."""

    FREE = auto()  # Any scale and zero point.
    SAME = auto()  # Those of its inputs, which must agree.
    FIXED = auto()  # One of `Op.fixed_quants`.
    WIDE = auto()  # None: it reads int8, and writes float32.
    FLOAT = auto()  # It has no integer form.


@dataclass(frozen=True)
class Op:
    """An operator's meaning. Fields are its attributes; weights are constant inputs of the node."""

    aliases_input: ClassVar[bool] = False  # The output is the input's bytes, so it needs no code and no memory.
    keeps_values: ClassVar[bool] = False  # It only rearranges its input, or changes how that is stored.

    @property
    def scaling(self) -> Scaling:
        return Scaling.FLOAT

    def has_int16_form(self, node: Node) -> bool:
        """Whether `integer` also holds for int16 activations, which are then scaled as `scaling` says."""
        return False

    @property
    def fixed_quant(self) -> Quant:
        """For an int8 input."""
        raise NotImplementedError

    def fixed_quants(self, dtype: str) -> tuple[Quant, ...]:
        """All that it can write from an input of this type, with the usual one first."""
        return (self.fixed_quant,) if dtype == "int8" else (Quant.of(2.0**-15, 0, "int16"),)

    @property
    def title(self) -> str:
        return type(self).__name__

    def shape(self, *inputs: Any) -> Shape:
        """The output's shape, given the input tensors. Raises ShapeError."""
        raise NotImplementedError

    def dtype(self, *inputs: Tensor) -> str:
        """The type of an output that is not quantized."""
        return "float32"

    def forward(self, *inputs: Any) -> Array:
        """The float form. Written against the array API, it runs on NumPy arrays and trains on torch tensors."""
        raise NotImplementedError

    def integer(self, node: Node, *inputs: Any) -> np.ndarray:
        """The form for a node that reads or writes quantized tensors. By default, values only move."""
        return self.forward(*inputs)

    @property
    def keeps_state(self) -> bool:
        """Whether its node remembers something between calls. It then has `step` and `integer_step`."""
        return False

    def step(self, state: State, *inputs: Any) -> tuple[Array, State]:
        """`forward` for one call, with the state that it leaves."""
        return self.forward(*inputs), None

    def integer_step(self, node: Node, state: State, *inputs: Any) -> tuple[np.ndarray, State]:
        return self.integer(node, *inputs), None

    def macs(self, node: Node) -> int:
        """Multiply-accumulates for one sample."""
        return 0

    def noise(self, node: Node) -> float:
        """The absolute error that float32 rounding may leave, where large terms cancel to a small output."""
        return 0.0

    # Traits. An operator that declares none is left alone by the passes that ask for them.

    @property
    def takes_missing_values(self) -> bool:
        """Whether NaN has a meaning to it, so that the model's data may hold some."""
        return False

    def keeps_channels_apart(self, node: Node) -> bool:
        """Whether each channel passes through on its own, so that it can be removed before and after."""
        return False

    def channel_sources(self, node: Node, numbers: list[np.ndarray]) -> list[np.ndarray]:
        """Given numbers for each activation's channels, those that meet in the output's. Nothing if channels mix."""
        is_aligned = all(len(each) == node.output.width for each in numbers)
        return numbers if self.keeps_channels_apart(node) and is_aligned else []

    def commutes_with_gain(self, node: Node) -> bool:
        """Whether a positive gain on a channel of its activations comes out as the same gain."""
        return False

    def commutes_with_shift(self, node: Node) -> bool:
        return False

    def narrowed(self, kept: np.ndarray) -> Op:
        """For one that keeps channels apart: the same for only some of them, which a mask gives."""
        return self

    def is_row_wise(self, node: Node) -> bool:
        """Whether a few rows of the output need only a few rows of each activation, and all of each constant."""
        return False

    def row_stride(self, node: Node) -> int:
        return 1

    def for_rows(self, node: Node, rows: range) -> tuple[Op, range]:
        """For one that is row-wise: the operator that computes only these rows, and the rows that it reads."""
        return self, rows


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # The source model's name for the layer: user text, and not always unique.
    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor

    @cached_property
    def activations(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if not tensor.is_constant)

    @cached_property
    def is_quantized(self) -> bool:
        return any(tensor.quant for tensor in (*self.activations, self.output))

    @property
    def is_int16(self) -> bool:
        return any(tensor.quant and tensor.dtype == "int16" for tensor in (*self.activations, self.output))

    def run(self, *activations: np.ndarray) -> np.ndarray:
        """Compute a batch of outputs from a batch of each input that is not constant."""
        return self.step(None, *activations)[0]

    def step(self, state: State, *activations: np.ndarray) -> tuple[np.ndarray, State]:
        """The same, from and to the state that the node keeps."""
        given, op = iter(activations), self.op
        inputs = [tensor.values if tensor.is_constant else next(given) for tensor in self.inputs]
        with np.errstate(all="ignore"):
            result, state = op.integer_step(self, state, *inputs) if self.is_quantized else op.step(state, *inputs)
        return np.asarray(result).astype(self.output.dtype, copy=False), state


@dataclass(frozen=True, eq=False)
class Feedback:
    """State that nodes read as an activation, and that `next` replaces after each call."""

    tensor: Tensor
    next: Tensor
    initial: np.ndarray

    @property
    def real_initial(self) -> np.ndarray:
        return self.tensor.q.dequantize(self.initial) if self.tensor.quant else self.initial


def _joint_shape(tensors: tuple[Tensor, ...]) -> Shape:
    return tensors[0].shape if len(tensors) == 1 else (sum(tensor.size for tensor in tensors),)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. Inputs and outputs are float32, in the source model's order and units."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    feedback: tuple[Feedback, ...] = ()
    output_names: tuple[str, ...] = ("output",)  # An input has its tensor's name.

    @property
    def input(self) -> Tensor:
        """Of a graph that is known to have only one."""
        (only,) = self.inputs
        return only

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def input_shape(self) -> Shape:
        """Of a sample, in which several inputs lie side by side."""
        return _joint_shape(self.inputs)

    @property
    def output_shape(self) -> Shape:
        return _joint_shape(self.outputs)

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        return math.prod(self.output_shape)

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """The activations that no node writes."""
        return (*self.inputs, *(each.tensor for each in self.feedback))

    @cached_property
    def results(self) -> tuple[Tensor, ...]:
        """The activations that outlast a call."""
        return (*self.outputs, *(each.next for each in self.feedback))

    @cached_property
    def activations(self) -> tuple[Tensor, ...]:
        return (*self.sources, *self.producer)

    @cached_property
    def has_state(self) -> bool:
        return bool(self.feedback) or any(node.op.keeps_state for node in self.nodes)

    def zeros(self) -> np.ndarray:
        """One sample, or a sequence of one step."""
        return np.zeros((1, 1, *self.input_shape) if self.has_state else (1, *self.input_shape), np.float32)

    def needed_for(self, tensors: Iterable[Tensor]) -> set[Node]:
        """Within one call."""
        needed, nodes = set(tensors), set()
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.add(node)
        return nodes

    def reached_from(self, tensors: Iterable[Tensor]) -> set[Node]:
        reached, nodes = set(tensors), set()
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.add(node.output)
                nodes.add(node)
        return nodes

    @cached_property
    def loop(self) -> tuple[Node, ...]:
        """The nodes that lead from feedback to its next values."""
        looped = self.reached_from(each.tensor for each in self.feedback)
        looped &= self.needed_for(each.next for each in self.feedback)
        return tuple(node for node in self.nodes if node in looped)

    @cached_property
    def producer(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                consumers[tensor].append(node)
        return consumers

    @property
    def is_quantized(self) -> bool:
        return any(node.is_quantized for node in self.nodes)

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node) for node in self.nodes)
