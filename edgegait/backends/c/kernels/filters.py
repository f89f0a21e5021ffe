"""An int8 layer's filters as the tuned kernels need them, and the code that turns their sums into int8."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.kernels import staircase
from edgegait.backends.c.kernels.rescaling import Rescaler, hold_within
from edgegait.backends.c.scheduler import Address, Register
from edgegait.ir import Node, Quant, Tensor
from edgegait.ir.fixedpoint import Rescale
from edgegait.ops.common import integer_bounds
from edgegait.ops.linear import Linear

_LARGEST_SUM = 1 << 28  # Kernels double their sums, and then round them.
_LARGEST_SHIFT = 22  # The zero point is shifted left by this much.

Requantizer = Callable[[Register], Register]


def words(*parts: np.ndarray) -> np.ndarray:
    """The little-endian words of these arrays' bytes, each array filled up to a whole word."""
    filled = (part.tobytes() + bytes(-part.nbytes % 4) for part in parts)
    return np.frombuffer(b"".join(filled), "<u4").astype(np.uint32)


def int32(values: np.ndarray | int) -> np.ndarray:
    return np.asarray(values).astype("<i4")


@dataclass(frozen=True, eq=False)
class Products:
    """sums = weights @ x + bias, for int8 x as it is stored: the zero point is inside the bias."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, bias: np.ndarray | int, zero_point: int) -> Products:
        matrix = weights.reshape(len(weights), -1).astype(np.int64)
        return cls(matrix, bias - zero_point * matrix.sum(1))

    @cached_property
    def extremes(self) -> np.ndarray:
        """The lowest and highest sum that any input can give, for each row."""
        rising, falling = self.weights.clip(0).sum(1), self.weights.clip(None, 0).sum(1)
        return self.bias + np.stack([127 * falling - 128 * rising, 127 * rising - 128 * falling])

    @cached_property
    def peak(self) -> int:
        return int(np.abs(self.extremes).max())

    @cached_property
    def weight_range(self) -> tuple[int, int]:
        return int(self.weights.min()), int(self.weights.max())

    @property
    def fits_nibbles(self) -> bool:
        return self.weight_range[0] >= -8 and self.weight_range[1] <= 7


@dataclass(frozen=True, eq=False)
class Filters:
    products: Products
    rescale: Rescale  # One for each filter. Every shift is to the right.
    zero_point: int
    bounds: tuple[int, int]
    value_bytes: ClassVar[int] = 1  # Of an output.

    def store(self, r: Routine, value: Register, y: Pointer, index: int) -> None:
        r.store(value, y, index * self.value_bytes, "strb" if self.value_bytes == 1 else "str")

    @cached_property
    def is_per_channel(self) -> bool:
        return bool(np.ptp(self.rescale.multiplier) or np.ptp(self.rescale.shift))

    @property
    def weight_bits(self) -> int:
        return 4 if self.products.fits_nibbles else 8

    @property
    def drops_negatives(self) -> bool:
        """Negative results all become the lowest output, so how they round cannot matter."""
        return self.bounds[0] >= self.zero_point

    @property
    def cycles(self) -> int:
        """To requantize and store one value."""
        rescaling = (3 if self.is_per_channel else 5) if self.drops_negatives else 6 + self.is_per_channel
        return rescaling + 3 * sum(map(int.__ne__, self.bounds, (-128, 127)))

    def parameter_bytes(self, count: int) -> int:
        """For a group of that many filters."""
        return 4 * (count + (count if self.drops_negatives else math.ceil(count / 4))) * self.is_per_channel

    def staircases_near(self, bias: np.ndarray | int) -> staircase.Staircases | None:
        wanted = np.broadcast_to(bias, self.products.bias.shape)
        return staircase.find(
            self.products.extremes, self.rescale, self.zero_point, self.bounds[0], wanted, self.products.bias
        )

    @cached_property
    def _own_staircases(self) -> staircase.Staircases | None:
        return self.staircases_near(self.products.bias) if self.is_per_channel and self.drops_negatives else None

    def _staircases(self, scale_bits: int) -> staircase.Staircases | None:
        found = self._own_staircases
        return found if found and found.shift + scale_bits <= _LARGEST_SHIFT else None

    def bias(self, scale_bits: int) -> np.ndarray:
        """What `requantizer` expects the sums to include. It is within `staircase.REACH` of the true bias."""
        return (self._staircases(scale_bits) or self.products).bias

    def _spare_bits(self, scale_bits: int) -> int:
        """Sums that arrive scaled up can keep those bits through the multiply, which saves shifting them first."""
        spare = max(scale_bits - 1, 0)
        return spare if self.drops_negatives and spare - self.rescale.shift.min() <= _LARGEST_SHIFT else 0

    def parameters(self, group: slice, scale_bits: int) -> np.ndarray:
        if not self.is_per_channel:
            return words()
        if stairs := self._staircases(scale_bits):
            return words(int32(stairs.multiplier[group]), int32(stairs.start[group] << scale_bits))
        shifts = self._spare_bits(scale_bits) - self.rescale.shift[group] - 1
        parameters = words(int32(self.rescale.multiplier[group]), shifts.astype(np.uint8))
        return np.pad(parameters, (0, self.parameter_bytes(len(shifts)) // 4 - len(parameters)))

    def tail(self, index: int, scale_bits: int, excess: int = 0) -> np.ndarray:
        """What `constants` reads for a filter whose sums will be too high by `excess`."""
        bias = self.bias(scale_bits)[index] - excess << scale_bits
        return words(int32(bias), self.parameters(slice(index, index + 1), scale_bits))

    def constants(self, r: Routine, tail: Pointer, scale_bits: int) -> tuple[Register, Requantizer]:
        """A filter's bias and its requantizer. The pointer moves past them."""
        bias = r.load(tail)
        tail.skip(4)
        requantize = self.requantizer(r, tail, 0, 1, scale_bits)
        tail.skip(self.parameter_bytes(1))
        return bias, requantize

    def next_constants(self, r: Routine, stream: Address, scale_bits: int) -> tuple[Register, Requantizer]:
        with r.using(stream) as tail:
            return self.constants(r, tail, scale_bits)

    def next_filter(
        self, r: Routine, stream: Address, y: Address, scale_bits: int
    ) -> tuple[Register, Requantizer, Pointer]:
        """A filter's bias, its requantizer and its first output. Both parked pointers move on to the next filter."""
        return *self.next_constants(r, stream, scale_bits), r.fetch_and_step(y, 1)

    def staircase_requantizer(self, r: Routine, multiplier: Register, start: Register, shift: int) -> Requantizer:
        def requantize(value: Register) -> Register:
            result = r.op("ssat", 8, r.op("smmla", value, multiplier, start), f"asr #{shift}")
            hold_within(r, result, self.bounds)
            return result

        return requantize

    def requantizer(self, r: Routine, stream: Pointer, index: int, count: int, scale_bits: int) -> Requantizer:
        """Load the constants of one of a group of `count` filters, whose parameters `stream` points to."""
        if stairs := self._staircases(scale_bits):
            multiplier, start = r.load(stream, 4 * index), r.load(stream, 4 * (count + index))
            return self.staircase_requantizer(r, multiplier, start, stairs.shift + scale_bits)
        if self.is_per_channel:
            multiplier, shift = r.load(stream, 4 * index), r.load(stream, 4 * count + index, "ldrb")
            spare_bits = self._spare_bits(scale_bits)
            start = r.op("lsl", r.constant(2 * self.zero_point + 1), shift)
            r.add(start, 1 << spare_bits >> 1, into=start)
        else:
            shared = Rescale(self.rescale.multiplier[0], self.rescale.shift[0])
            rescaler = Rescaler(r, shared, self.zero_point, drops_negatives=self.drops_negatives)

        def per_channel(value: Register) -> Register:
            doubled = r.shift_left(value, 1 + spare_bits - scale_bits)
            result = r.op("smmla" if spare_bits else "smmlar", doubled, multiplier, start)
            if not self.drops_negatives:
                r.op("add", result, doubled, "asr #31", into=result)
            return r.op("ssat", 8, r.op("asr", result, shift), "asr #1")

        def requantize(value: Register) -> Register:
            result = per_channel(value) if self.is_per_channel else rescaler(value, scale_bits, saturate_bits=8)
            hold_within(r, result, self.bounds)
            return result

        return requantize


class DoubledSums(Filters):
    """Outputs that are not rescaled: each is twice its sum, as int32. They need `scale_bits` of 1."""

    value_bytes = 4
    cycles = 1

    @classmethod
    def of(cls, products: Products) -> DoubledSums:
        return cls(products, Rescale.of(np.ones(len(products.bias))), 0, (-128, 127))

    def requantizer(self, r: Routine, stream: Pointer, index: int, count: int, scale_bits: int) -> Requantizer:
        return lambda value: value


def prepare(node: Node) -> Filters | None:
    """None if the layer is not int8, or if its worst-case sums or its scales are beyond the tuned kernels."""
    x, weights, bias = node.inputs
    return _prepare(node.op, x.q, weights, bias, node.output.q) if node.is_quantized else None


@lru_cache(maxsize=512)
def _prepare(op: Linear, x: Quant, weights: Tensor, bias: Tensor, y: Quant) -> Filters | None:
    node = Node("", op, (Tensor("", (), "int8", x), weights, bias), Tensor("", (), "int8", y))
    products, rescale = Products.of(weights.values, bias.values.astype(np.int64), x.zero_point), op.rescale(node)
    multiplier, shift = (np.broadcast_to(each, bias.shape) for each in (rescale.multiplier, rescale.shift))
    # A dead filter often has an extreme bias and scale. Its output is constant, which milder numbers can give too.
    peaks, (lowest, highest) = np.abs(products.extremes).max(0), op.requantize(node, products.extremes)
    is_extreme = (peaks >= 1 << 23) | (shift >= 0) | (shift < -15)
    is_dead = is_extreme & (lowest == highest) & (peaks * 2.0 ** shift.clip(0) < 1 << 31)
    quarter = Rescale.of(0.25)
    products = Products(
        products.weights * ~is_dead[:, None], np.where(is_dead, 4 * (lowest - y.zero_point), products.bias)
    )
    rescale = Rescale(np.where(is_dead, quarter.multiplier, multiplier), np.where(is_dead, quarter.shift, shift))
    if products.peak >= _LARGEST_SUM or rescale.shift.max() >= 0 or rescale.shift.min() < -_LARGEST_SHIFT:
        return None
    return Filters(products, rescale, y.zero_point, integer_bounds(op.bounds, y))
