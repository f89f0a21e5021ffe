"""Arithmetic on two tensors, with NumPy's broadcasting. Activations have the output's rank; constants may have less."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Node, Op, Scaling, Shape, Tensor
from edgegait.ir.fixedpoint import LongRescale, Rescale
from edgegait.ops.common import UNBOUNDED, Bounds, broadcast_shape, centred, clamp, only_scales, to_integers


@dataclass(frozen=True)
class Binary(Op):
    bounds: Bounds = UNBOUNDED  # The fused activation.

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        return broadcast_shape(a, b)

    def combine(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def forward(self, a: Array, b: Array) -> Array:
        return clamp(self.combine(a, b), self.bounds)

    def keeps_channels_apart(self, node: Node) -> bool:
        return True

    def is_row_wise(self, node: Node) -> bool:
        shape, constants = node.output.shape, (tensor for tensor in node.inputs if tensor.is_constant)
        is_same_for_each_row = all(len(t.shape) < len(shape) or t.shape[0] == 1 for t in constants)
        return is_same_for_each_row and all(tensor.shape == shape for tensor in node.activations)


@dataclass(frozen=True)
class Aligned(Binary):
    """In integers, both inputs are shifted left, brought to one scale, and only then combined."""

    HEADROOM_BITS: ClassVar[int] = 20
    INT16_HEADROOM_BITS: ClassVar[int] = 15
    DEGREE: ClassVar[int] = 1  # The result is in this power of the inputs' unit.

    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    def has_int16_form(self, node: Node) -> bool:
        return True

    def headroom_bits(self, node: Node) -> int:
        return self.INT16_HEADROOM_BITS if node.is_int16 else self.HEADROOM_BITS

    def rescales(self, node: Node) -> tuple[Rescale, Rescale, Rescale]:
        """For each input, and for the result."""
        a, b = (tensor.q.scale for tensor in node.inputs)
        common = 2 * max(a, b)
        result = (common / (1 << self.headroom_bits(node))) ** self.DEGREE / node.output.q.scale
        return Rescale.of(a / common), Rescale.of(b / common), Rescale.of(result)

    def integer(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rescale_a, rescale_b, rescale = self.rescales(node)
        a = rescale_a(centred(a, node.inputs[0]) << self.headroom_bits(node))
        b = rescale_b(centred(b, node.inputs[1]) << self.headroom_bits(node))
        return to_integers(rescale(self.combine(a, b)), node.output, self.bounds)


@dataclass(frozen=True)
class Add(Aligned):
    def combine(self, a: Array, b: Array) -> Array:
        return a + b

    def commutes_with_gain(self, node: Node) -> bool:
        return only_scales(self.bounds) and len(node.activations) == 2


@dataclass(frozen=True)
class Subtract(Add):
    def combine(self, a: Array, b: Array) -> Array:
        return a - b


@dataclass(frozen=True)
class Multiply(Binary):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    def has_int16_form(self, node: Node) -> bool:
        return True

    def combine(self, a: Array, b: Array) -> Array:
        return a * b

    def commutes_with_gain(self, node: Node) -> bool:
        return only_scales(self.bounds) and len(node.activations) == 1

    def rescale(self, node: Node) -> Rescale:
        a, b = node.inputs
        # With a zero point, which TFLite Micro does not allow in int16, a product can pass 32 bits.
        is_long = node.is_int16 and (a.q.zero_point or b.q.zero_point)
        return (LongRescale if is_long else Rescale).of(a.q.scale * b.q.scale / node.output.q.scale)

    def integer(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = centred(a, node.inputs[0]) * centred(b, node.inputs[1])
        return to_integers(self.rescale(node)(product), node.output, self.bounds)


@dataclass(frozen=True)
class Divide(Binary):
    def combine(self, a: Array, b: Array) -> Array:
        return a / b


@dataclass(frozen=True)
class Maximum(Binary):
    def combine(self, a: Array, b: Array) -> Array:
        return array_namespace(a, b).maximum(a, b)


@dataclass(frozen=True)
class Minimum(Binary):
    def combine(self, a: Array, b: Array) -> Array:
        return array_namespace(a, b).minimum(a, b)
