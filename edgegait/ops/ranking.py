"""Operators whose indices are computed at run time. Indices are int32."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Op, Shape, Tensor
from edgegait.ops.common import require
from edgegait.ops.movement import Movement


@dataclass(frozen=True)
class TopK(Op):
    """The indices of the largest values along the last axis, largest first. Of equal values, the first leads."""

    count: int

    def shape(self, x: Tensor) -> Shape:
        require(x.shape and 0 < self.count <= x.shape[-1], f"{x.shape} has no {self.count} largest values")
        return (*x.shape[:-1], self.count)

    def dtype(self, *inputs: Tensor) -> str:
        return "int32"

    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)
        return xp.argsort(-xp.where(xp.isnan(x), -np.inf, x), axis=-1, stable=True)[..., : self.count]


@dataclass(frozen=True)
class Gather(Movement):
    """NumPy's take_along_axis: inputs are (x, indices) of one rank, and they broadcast along the other axes.

    An index wraps around, so none reads outside x.
    """

    axis: int

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        require(indices.dtype == "int32" and not indices.is_constant, "indices must be integers computed at run time")
        require(0 <= self.axis < len(x.shape) == len(indices.shape), f"{indices.shape} cannot index {x.shape}")
        sizes = list(zip(x.shape, indices.shape, strict=True))
        sizes[self.axis] = (1, indices.shape[self.axis])
        require(all(min(pair) in (1, max(pair)) for pair in sizes), f"{x.shape} and {indices.shape} do not broadcast")
        return tuple(map(max, sizes))

    def forward(self, x: Array, indices: Array) -> Array:
        xp, x = array_namespace(x, indices), x if x.ndim == indices.ndim else x[None]
        return xp.take_along_axis(x, indices % x.shape[self.axis + 1], axis=self.axis + 1)
