"""Reshapes and transposes that are remembered instead of run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from edgegait.ir import Shape, Tensor

Frame = tuple[int | None, ...]  # For each axis in memory, the axis of a view that it holds, or None for a spare 1.


class Run(NamedTuple):
    size: int
    stride: int


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for size, stride in runs:
        if merged and merged[-1].stride == size * stride:
            merged[-1] = Run(merged[-1].size * size, stride)
        elif size > 1:
            merged.append(Run(size, stride))
    return tuple(merged)


def framed_shape(shape: Shape, frame: Frame) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in frame)


@dataclass(frozen=True)
class View:
    """A tensor of `shape` whose values, in row-major order, are found by stepping through `base` along `runs`."""

    base: Tensor
    shape: Shape
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, base: Tensor, shape: Shape | None = None) -> View:
        """With the values in the order in which they are stored."""
        return cls(base, base.shape if shape is None else shape, _merged([Run(base.size, 1)]))

    @classmethod
    def framed(cls, base: Tensor, shape: Shape, frame: Frame) -> View:
        runs = {axis: Run(base.shape[at], math.prod(base.shape[at + 1 :])) for at, axis in enumerate(frame)}
        return cls(base, shape, _merged(runs[axis] for axis in range(len(shape)) if shape[axis] > 1))

    @property
    def is_contiguous(self) -> bool:
        return len(self.runs) <= 1

    @cached_property
    def axes(self) -> list[list[Run]] | None:
        """The runs of each axis, unless an axis ends partway through one."""
        pending = list(reversed(self.runs))
        axes: list[list[Run]] = []
        for remaining in self.shape:
            axes.append([])
            while remaining > 1:
                size, stride = pending.pop()
                taken = min(size, remaining)
                if max(size, remaining) % taken:
                    return None
                axes[-1].append(Run(taken, stride * size // taken))
                pending += [Run(size // taken, stride)] if size > taken else []
                remaining //= taken
        return axes

    @property
    def memory_order(self) -> list[int] | None:
        """The axes longer than 1, outermost first, if the view only permutes them."""
        if self.axes is None or any(len(runs) > 1 for runs in self.axes):
            return None
        strides = {axis: runs[0].stride for axis, runs in enumerate(self.axes) if runs}
        return sorted(strides, key=lambda axis: -strides[axis])

    def reshaped(self, shape: Shape) -> View:
        return replace(self, shape=shape)

    def transposed(self, order: Sequence[int]) -> View | None:
        """Axes of size 1 may be left out of the order."""
        shape = tuple(self.shape[axis] for axis in order)
        long_axes = [axis for axis in order if self.shape[axis] > 1]
        if long_axes == sorted(long_axes):
            return self.reshaped(shape)
        if self.axes is None:
            return None
        return View(self.base, shape, _merged(run for axis in order for run in self.axes[axis]))
