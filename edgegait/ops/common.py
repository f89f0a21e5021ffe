"""What several operator families share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Node, Op, Quant, Shape, ShapeError, Tensor

Bounds = tuple[float, float]
Pads = tuple[tuple[int, int], ...]  # Before and after, for each axis.
UNBOUNDED: Bounds = (-math.inf, math.inf)
RELU: Bounds = (0.0, math.inf)


def only_scales(bounds: Bounds) -> bool:
    """Whether clamping commutes with a positive gain."""
    return bounds in (UNBOUNDED, RELU)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def broadcast_shape(*inputs: Tensor) -> Shape:
    """NumPy's. Activations have the result's rank; constants may have less."""
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
    except ValueError:
        raise ShapeError(" and ".join(str(tensor.shape) for tensor in inputs) + " do not broadcast") from None
    require(all(t.is_constant or len(t.shape) == len(shape) for t in inputs), "activations need the full rank")
    return shape


def batched(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def clamp(x: Array, bounds: Bounds) -> Array:
    return x if bounds == UNBOUNDED else x.clip(*bounds)


def integer_bounds(bounds: Bounds, quant: Quant) -> tuple[int, int]:
    low, high = quant.quantize(np.array(bounds)).tolist()
    return low, high


def centred(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    return values.astype(np.int64) - tensor.q.zero_point


def to_integers(steps: np.ndarray, tensor: Tensor, bounds: Bounds = UNBOUNDED) -> np.ndarray:
    return np.clip(steps + tensor.q.zero_point, *integer_bounds(bounds, tensor.q))


def pad(x: Array, pads: Pads, value: float) -> Array:
    """Pad the axes that follow the batch axis."""
    if not any(map(any, pads)):
        return x
    pads += ((0, 0),) * (x.ndim - 1 - len(pads))
    spans = [(before, size, after) for (before, after), size in zip(pads, x.shape[1:], strict=True)]
    padded = array_namespace(x).full((len(x), *map(sum, spans)), value, dtype=x.dtype)
    padded[:, *(slice(before, before + size) for before, size, _ in spans)] = x
    return padded


@dataclass(frozen=True)
class Window:
    """A window that slides over one or two leading axes."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True))

    def positions(self, extent: Shape) -> Shape:
        """The output's size along each sliding axis."""
        ranks = {len(extent), len(self.size), len(self.strides), len(self.dilations), len(self.pads)}
        require(ranks in ({1}, {2}), "a window slides over one or two axes")
        require(min(self.size + self.strides + self.dilations) > 0, "sizes, strides and dilations must be positive")
        require(min(map(min, self.pads)) >= 0, "padding cannot be negative")
        axes = zip(extent, self.pads, self.spans, self.strides, strict=True)
        positions = tuple((size + sum(pads) - span) // stride + 1 for size, pads, span, stride in axes)
        require(min(positions) > 0, f"a window of {self.spans} does not fit an input of {extent}")
        return positions

    def reach(self, axis: int, positions: range, size: int) -> tuple[range, tuple[int, int]]:
        """What some positions see along an axis of this size: real values, and the padding before and after them."""
        start = positions.start * self.strides[axis] - self.pads[axis][0]
        stop = start + (len(positions) - 1) * self.strides[axis] + self.spans[axis]
        return range(max(start, 0), min(stop, size)), (max(-start, 0), max(stop - size, 0))

    def same_pads(self, extent: Shape) -> Pads:
        """The padding that gives ceil(size / stride) positions, with the odd sample at the end."""
        require(min(self.strides) > 0, "strides must be positive")
        axes = zip(extent, self.spans, self.strides, strict=True)
        totals = (max(span - 1 - (size - 1) % stride, 0) for size, span, stride in axes)
        return tuple((total // 2, total - total // 2) for total in totals)

    def taps(self, x: Array, fill: float) -> Iterator[Array]:
        """For each place in the window, in row-major order, what it sees at every position."""
        positions, padded = self.positions(tuple(x.shape[1:-1])), pad(x, self.pads, fill)
        for tap in product(*map(range, self.size)):
            axes = zip(tap, self.dilations, positions, self.strides, strict=True)
            yield padded[:, *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in axes)]


class Resampling(Op):
    """It picks among or averages each channel's own values, so a channel's gain and shift pass through."""

    def keeps_channels_apart(self, node: Node) -> bool:
        return True

    def commutes_with_gain(self, node: Node) -> bool:
        return True

    def commutes_with_shift(self, node: Node) -> bool:
        return True
