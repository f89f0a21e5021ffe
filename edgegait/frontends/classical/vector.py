"""Feature vectors, from which each step takes only the columns that it uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from edgegait.frontends import limits
from edgegait.ir import Builder, Op, Tensor, constant
from edgegait.ops.common import require
from edgegait.ops.linear import Dense
from edgegait.ops.movement import Concat, Select
from edgegait.ops.tabular import Buckets, Impute, MarkMissing

Take = Callable[[np.ndarray], Tensor]  # Appends the nodes that compute these columns.


@dataclass(frozen=True)
class Vector:
    """Columns that are not computed yet. Trees take them unscaled, and move their thresholds instead."""

    width: int
    take: Take
    take_unscaled: Take
    # From unscaled values and their columns, as the model's own library computes it. It never falls as a value rises.
    scale: Callable[[np.ndarray, np.ndarray], np.ndarray]

    @classmethod
    def of(cls, width: int, take: Take) -> "Vector":
        return cls(width, take, take, lambda values, _: values)

    def whole(self) -> Tensor:
        return self.take(np.arange(self.width))

    def keeping(self, kept: np.ndarray) -> "Vector":
        require(kept.size, "it keeps no feature")
        require(((kept >= 0) & (kept < self.width)).all(), "it keeps a feature that is not there")
        return Vector(
            len(kept),
            lambda at: self.take(kept[at]),
            lambda at: self.take_unscaled(kept[at]),
            lambda values, at: self.scale(values, kept[at]),
        )


@dataclass(frozen=True)
class VectorStep:
    """Appends nodes under the name of one step."""

    builder: Builder
    name: str

    def part(self, name: object) -> "VectorStep":
        return VectorStep(self.builder, f"{self.name}.{name}")

    def add(self, op: Op, *inputs: Tensor, **constants: Any) -> Tensor:
        tensors = [constant(f"{self.name}.{role}", values) for role, values in constants.items()]
        return self.builder.add(op, *inputs, *tensors, name=self.name)

    def select(self, x: Tensor, columns: np.ndarray) -> Tensor:
        return x if np.array_equal(columns, range(x.size)) else self.add(Select(0, tuple(columns.tolist())), x)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return self.add(Concat(0), *parts) if len(parts) > 1 else parts[0]

    def columns_of(self, x: Tensor) -> Vector:
        return Vector.of(x.size, lambda columns: self.select(x, columns))

    def sharing(self, x: Vector) -> Vector:
        """For the members of an ensemble, which get its float32 values. They are computed at most once."""
        columns = np.arange(x.width)
        whole, unscaled = cache(x.whole), cache(lambda: x.take_unscaled(columns))
        return Vector(
            x.width,
            lambda at: self.select(whole(), at),
            lambda at: self.select(unscaled(), at),
            lambda values, at: x.scale(values.astype(np.float32), at),
        )

    def joined(self, parts: Sequence[Vector]) -> Vector:
        if len(parts) == 1:
            return parts[0]
        widths = np.array([part.width for part in parts])
        owners, starts = np.arange(len(parts)).repeat(widths), widths.cumsum() - widths

        def taking(takes: list[Take]) -> Take:
            def take(at: np.ndarray) -> Tensor:
                pieces = [takes[owner](at[owners[at] == owner] - starts[owner]) for owner in np.unique(owners[at])]
                return self.select(self.concat(pieces), owners[at].argsort(kind="stable").argsort())

            return take

        def scale(values: np.ndarray, at: np.ndarray) -> np.ndarray:
            scaled = values.copy()
            for owner in np.unique(owners[at]):
                own = owners[at] == owner
                scaled[own] = parts[owner].scale(values[own], at[own] - starts[owner])
            return scaled

        take, take_unscaled = taking([p.take for p in parts]), taking([p.take_unscaled for p in parts])
        return Vector(len(owners), take, take_unscaled, scale)

    def marking_missing(self, x: Vector, low: float, high: float) -> Vector:
        """With NaN for the values from `low` to `high`, unless NaN is what marks them already."""
        op = MarkMissing(float(low), float(high))
        return x if np.isnan(low) else Vector.of(x.width, lambda at: self.add(op, x.take(at)))

    def imputing(self, x: Vector, fills: np.ndarray) -> Vector:
        def scale(values: np.ndarray, at: np.ndarray) -> np.ndarray:
            scaled = x.scale(values, at)
            return np.where(np.isnan(scaled), fills[at].astype(scaled.dtype), scaled)

        return Vector(x.width, lambda at: self.add(Impute(), x.take(at), fills=fills[at]), x.take_unscaled, scale)

    def flags(self, x: Tensor, sets: Sequence[np.ndarray], if_missing: Sequence[bool]) -> Tensor:
        """For each set, whether one value is in it. A set is rows of the first and last float32 of an interval."""
        lows, highs = np.concatenate([np.zeros((1, 2)), *sets], dtype=np.float32).T
        edges = np.union1d(np.nextafter(lows, -np.inf), highs)
        limits.check_shape(f"the categories of {self.name}", (len(edges), len(sets)))
        steps = np.zeros((len(edges) + 2, len(sets)), np.int8)
        for column, intervals in enumerate(sets):
            first, last = edges.searchsorted(intervals.astype(np.float32)).T
            np.add.at(steps[:, column], first, 1)
            np.add.at(steps[:, column], last + 1, -1)
        rows = (steps.cumsum(0, dtype=np.int8) > 0).astype(np.uint8)
        rows[-1] = if_missing
        parts_rows = (rows[:-2] != rows[1:-1]).any(1)
        parts_rows[0] |= not parts_rows.any()
        return self.add(Buckets(), x, edges=edges[parts_rows], flags=rows[np.append(parts_rows, [True, True])])

    def with_complement(self, probability: Tensor) -> Tensor:
        """[1 - p, p]. After a sigmoid, that takes half the code of a softmax."""
        return self.add(Dense(), probability, weights=[[-1.0], [1.0]], bias=[1.0, 0.0])

    def dense(self, x: Vector, weights: np.ndarray, bias: Any, op: Dense | None = None) -> Tensor:
        """A dense layer that reads only the columns that have a weight."""
        require(weights.shape[1] == x.width, f"the weights do not fit {x.width} features")
        used = np.flatnonzero(weights.any(0)) if weights.any() else np.arange(1)
        bias = np.broadcast_to(bias, len(weights)).astype(float)
        return self.add(op or Dense(), x.take(used), weights=weights[:, used].astype(float), bias=bias)
