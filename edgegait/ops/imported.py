"""Integer operators that only imported files have. Each follows TFLite Micro's kernel, and PTQ makes none of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgegait.ir import Array, Node, Op, Quant, Scaling, Shape, Tensor
from edgegait.ir.fixedpoint import (
    INT32_MAX,
    Rescale,
    high_multiply,
    lookup,
    rounding_shift,
    saturate,
    two_over_one_plus,
)
from edgegait.ops.arithmetic import Divide, Maximum, Minimum
from edgegait.ops.common import UNBOUNDED, Bounds, broadcast_shape, centred, require, to_integers
from edgegait.ops.elementary import CumulativeSum
from edgegait.ops.normalization import LogSoftmax, Softmax, UnitLength
from edgegait.ops.variance import inverse_root

AddNode = Callable[..., Tensor]  # As `Builder.add`.
Arithmetic = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]


def bit_length(x: np.ndarray) -> np.ndarray:
    """Of each value along a last axis of length 1."""
    return (x >= 1 << np.arange(32)).astype(np.int64).sum(-1, keepdims=True)


@dataclass(frozen=True)
class IntegerOnly(Op):
    """It has no float form of its own, so other operators stand for it where a model is trained again."""

    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    def shape(self, *inputs: Tensor) -> Shape:
        return broadcast_shape(*inputs)

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class IntegerArithmetic(IntegerOnly):
    """On indices and counts, which wrap around at 32 bits. Only a maximum or a minimum may be of quantized values.

    A quotient is cut towards zero, and is zero if the divisor is.
    """

    kind: Arithmetic

    @property
    def scaling(self) -> Scaling:
        return Scaling.SAME

    def shape(self, *inputs: Tensor) -> Shape:
        a, b = inputs
        require(a.dtype == b.dtype != "float32", f"{a.dtype} and {b.dtype} are not integers of one type")
        require(a.quant is None or self.kind in ("maximum", "minimum"), "quantized values would need rescaling")
        return broadcast_shape(a, b)

    def has_int16_form(self, node: Node) -> bool:
        return True

    def dtype(self, *inputs: Tensor) -> str:
        return inputs[0].dtype

    def forward(self, a: Array, b: Array) -> Array:
        a, b = np.asarray(a, np.int64), np.asarray(b, np.int64)
        if self.kind == "divide":
            return np.sign(a * b) * (np.abs(a) // np.maximum(np.abs(b), 1))
        return getattr(np, self.kind)(a, b)

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        if not node.is_quantized:
            return add(self, *inputs)
        return add(Maximum() if self.kind == "maximum" else Minimum(), *inputs)


@dataclass(frozen=True)
class IntegerDivide(IntegerOnly):
    """Multiplies by the divisor's reciprocal. Division by zero, at which TFLite Micro stops, saturates."""

    bounds: Bounds = UNBOUNDED

    def rescale(self, node: Node) -> Rescale:
        a, b, y = (np.float32(tensor.q.scale) for tensor in (*node.inputs, node.output))
        return Rescale.of(a / (b * y))

    def reciprocals(self) -> tuple[np.ndarray, np.ndarray]:
        """For each divisor from 0 to 255: its reciprocal in Q31, and the bits by which to shift that right."""
        divisors = np.arange(256).clip(1)
        bits = bit_length(divisors[:, None])[:, 0]
        reciprocals = saturate(two_over_one_plus((divisors << (32 - bits)) - (1 << 31)) << 1, 32)
        return reciprocals, np.where(np.arange(256), bits - 1, -64)

    def can_overflow(self, node: Node) -> bool:
        """Whether a small quotient makes TFLite's kernel shift by 32 bits or more, which gives any value."""
        largest = int(np.abs(centred(np.array([-128, 127]), node.inputs[1])).max())
        return bool(largest.bit_length() - 1 > self.rescale(node).shift)

    def integer(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b, rescale = centred(a, node.inputs[0]), centred(b, node.inputs[1]), self.rescale(node)
        a, (reciprocals, shifts) = np.where(b < 0, -a, a), self.reciprocals()
        headroom = lookup(31 - bit_length(np.arange(256)[:, None])[:, 0], np.where(a < 0, -1 - a, a))
        quotient = high_multiply(high_multiply(a << headroom, lookup(reciprocals, np.abs(b))), rescale.multiplier)
        bits = np.clip(headroom + lookup(shifts, np.abs(b)) - rescale.shift, 0, 32)
        return to_integers(rounding_shift(quotient, bits), node.output, self.bounds)

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        return add(Divide(self.bounds), *inputs)


@dataclass(frozen=True)
class IntegerCumulativeSum(IntegerOnly):
    """As in TFLite Micro, each sum starts from minus the input's zero point, and not from zero."""

    HEADROOM_BITS = 19

    axis: int
    exclusive: bool = False
    reverse: bool = False

    @property
    def sums(self) -> CumulativeSum:
        return CumulativeSum(self.axis, self.exclusive, self.reverse)

    def shape(self, *inputs: Tensor) -> Shape:
        return self.sums.shape(*inputs)

    def rescale(self, node: Node) -> Rescale:
        return Rescale.of(node.inputs[0].q.scale / ((1 << self.HEADROOM_BITS) * node.output.q.scale))

    def requantize(self, node: Node, sums: np.ndarray) -> np.ndarray:
        widened = (sums - node.inputs[0].q.zero_point) << self.HEADROOM_BITS
        return to_integers(self.rescale(node)(widened.astype(np.int32)), node.output)

    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        return self.requantize(node, self.sums.forward(centred(x, node.inputs[0])))

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        return add(self.sums, *inputs)


def _q31(real: float) -> int:
    return round(real * (1 << 31))


_HALF_ROOT, _QUARTER_ROOT = _q31(0.5**0.5), _q31(0.5**0.25)


def _logarithm(x: np.ndarray) -> np.ndarray:
    """From Q19, at least 1, to Q26. What remains of x after a power of sqrt(2) goes into a rational function."""
    headroom, other_headroom = 31 - bit_length(x), 31 - bit_length(high_multiply(x, _HALF_ROOT))
    rest = saturate(np.minimum(high_multiply(x << headroom, _HALF_ROOT) << 1, x << other_headroom), 32)
    quarter_octaves = np.maximum(45 - 4 * headroom, 47 - 4 * other_headroom)
    mean, step = (rest + _QUARTER_ROOT + 1) >> 1, 2 * (rest - _QUARTER_ROOT)
    square, root = high_multiply(step, step), 2**0.25
    above = high_multiply(step, rest) + high_multiply(high_multiply(step, square), _q31(11 / 240 * root))
    below = high_multiply(mean, _q31(2 / root - root) + step + high_multiply(square, _q31(root / 20)))
    reciprocal = saturate(two_over_one_plus(below + high_multiply(step, _q31(root / 4))) << 1, 32)
    whole = high_multiply(quarter_octaves << 23, _q31(math.log(2)))
    return (whole + high_multiply(rounding_shift(above, 6), reciprocal)) << 1


@dataclass(frozen=True)
class IntegerLogSoftmax(IntegerOnly):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FIXED

    @property
    def fixed_quant(self) -> Quant:
        return Quant.of(1 / 16, 127)

    def exponents(self, node: Node) -> np.ndarray:
        """In Q26, for an input that lies 0 to 255 steps below its row's peak. From -17 down, all give one output."""
        rescale, steps = Rescale.of(min(node.inputs[0].q.scale * (1 << 26), INT32_MAX)), np.arange(256)
        counted = steps <= math.floor(31 * 2.0 ** (26 - int(rescale.shift)))
        return np.where(counted, rescale(-steps * counted).clip(-17 << 26), -17 << 26)

    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        below_peak = x.max(-1, keepdims=True).astype(np.int64) - x.astype(np.int64)
        total = lookup(rounding_shift(Softmax().powers(node), 12), below_peak).sum(-1, keepdims=True)
        return to_integers(
            rounding_shift(lookup(self.exponents(node), below_peak) - _logarithm(total), 22), node.output
        )

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        return add(LogSoftmax(), *inputs)


@dataclass(frozen=True)
class IntegerUnitLength(IntegerOnly):
    MOST_CHANNELS = 8192  # The sum of their squares stays below 2**29.

    @property
    def scaling(self) -> Scaling:
        return Scaling.FIXED

    @property
    def fixed_quant(self) -> Quant:
        return Quant.of(1 / 128)

    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        x = centred(x, node.inputs[0])
        squares = np.maximum((x * x).sum(-1, keepdims=True), 1)
        bit_pairs = (31 - bit_length(squares)) // 2 - 1
        root = inverse_root(squares << 2 * bit_pairs) << np.maximum(bit_pairs - 11, 0)
        root = np.where(squares == 1, INT32_MAX, root)
        shift = np.minimum(bit_pairs, 11) - 4
        product = high_multiply(x << np.maximum(shift, 0), root)
        return to_integers(rounding_shift(product, np.maximum(-shift, 0)), node.output)

    def in_float(self, node: Node, add: AddNode, *inputs: Tensor) -> Tensor:
        return add(UnitLength(1e-6), *inputs)
