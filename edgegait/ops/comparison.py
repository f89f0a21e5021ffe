"""Comparing values, and choosing by the result. A truth value is a uint8 that holds 0 or 1."""

import operator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Node, Op, Quant, Shape, Tensor
from edgegait.ir.fixedpoint import Rescale
from edgegait.ops.common import broadcast_shape, require
from edgegait.ops.movement import Movement

Relation = Literal["<", "<=", "==", "!="]
_RELATIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Compare(Op):
    """Of two tensors of one type. For "greater", exchange them."""

    relation: Relation

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        require(a.dtype == b.dtype, f"{a.dtype} cannot be compared with {b.dtype}")
        return broadcast_shape(a, b)

    def dtype(self, *inputs: Tensor) -> str:
        return "uint8"

    def forward(self, a: Array, b: Array) -> Array:
        xp = array_namespace(a, b)
        return xp.astype(_RELATIONS[self.relation](a, b), xp.uint8)

    def keys(self, values: np.ndarray, quant: Quant) -> np.ndarray:
        """What TFLite compares in place of int8 values: the real ones, rounded to 256ths."""
        return Rescale.of(quant.scale)((values.astype(np.int64) - quant.zero_point) << 8)

    def integer(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.forward(self.keys(a, node.inputs[0].q), self.keys(b, node.inputs[1].q))


@dataclass(frozen=True)
class Where(Movement):
    """Inputs are (a, b, condition). It gives a where the condition holds, and b elsewhere."""

    def shape(self, a: Tensor, b: Tensor, condition: Tensor) -> Shape:
        require(a.dtype == b.dtype, f"there is no choice between {a.dtype} and {b.dtype}")
        require(condition.dtype == "uint8", "the condition must be truth values")
        return broadcast_shape(a, b, condition)

    def forward(self, a: Array, b: Array, condition: Array) -> Array:
        return array_namespace(a, b, condition).where(condition != 0, a, b)


@dataclass(frozen=True)
class ArgMax(Op):
    """The int32 index of the first largest value along the last axis, which is dropped unless it is the only one.

    NaN is never chosen over a number.
    """

    is_minimum: bool = False

    def has_int16_form(self, node: Node) -> bool:
        return True

    def shape(self, x: Tensor) -> Shape:
        require(x.shape, "a scalar has no axis to search")
        return x.shape[:-1] or (1,)

    def dtype(self, *inputs: Tensor) -> str:
        return "int32"

    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)
        keys = xp.astype(x, xp.float64) * (-1 if self.is_minimum else 1)
        return xp.argmax(xp.where(xp.isnan(keys), -np.inf, keys), axis=-1, keepdims=x.ndim == 2)
