"""Operators of a gait embedding: inputs that no rotation changes, and a summary of each layer over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from array_api_compat import array_namespace

from edgegait.ir import Array, Op, Shape, Tensor
from edgegait.ops.common import require

Function = Callable[[Any], Any]
EPSILON = 1e-6  # Under a root that is divided by.


def _dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@dataclass(frozen=True)
class GravityFrame(Op):
    """[time, 6] of acceleration and rotation, or [time, 3] of acceleration, to channels that ignore the sensor's pose.

    Up is the direction of the mean acceleration. Each sensor gives its vertical part, and the size of its horizontal
    part. Two sensors also give the cosine and sine of the angle between those parts, times the sizes' geometric mean.
    """

    def shape(self, x: Tensor) -> Shape:
        require(len(x.shape) == 2 and x.shape[1] in (3, 6), "a window is [time, 3] or [time, 6]")
        return x.shape[0], 6 if x.shape[1] == 6 else 2

    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)

        def mean(series: Array) -> Array:
            """Summed in order, as the C does."""
            return xp.cumulative_sum(series, axis=1)[:, -1:] * (1 / x.shape[1])

        return xp.stack(self.of_axes([x[:, :, axis] for axis in range(x.shape[2])], mean, xp.sqrt), axis=2)

    @staticmethod
    def of_axes(axes: Sequence[Any], mean: Function, sqrt: Function) -> list[Any]:
        """The arithmetic, for series of any library."""
        gravity = [mean(axis) for axis in axes[:3]]
        length = sqrt(_dot(gravity, gravity) + EPSILON)
        up = [part / length for part in gravity]
        channels, horizontals = [], []
        for sensor in (axes[first : first + 3] for first in range(0, len(axes), 3)):
            vertical = _dot(sensor, up)
            horizontals.append([axis - vertical * part for axis, part in zip(sensor, up, strict=True)])
            channels += [vertical, sqrt(_dot(horizontals[-1], horizontals[-1]))]
        if len(horizontals) == 1:
            return channels
        (a, w), size = horizontals, sqrt(channels[1] * channels[3] + EPSILON)
        cross = [a[1] * w[2] - a[2] * w[1], a[2] * w[0] - a[0] * w[2], a[0] * w[1] - a[1] * w[0]]
        return [*channels, _dot(a, w) / size, _dot(cross, up) / size]


@dataclass(frozen=True)
class Rms(Op):
    """[time, channel] to each channel's root mean square."""

    def shape(self, x: Tensor) -> Shape:
        require(len(x.shape) == 2, "it summarises [time, channel]")
        return (x.shape[1],)

    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)
        return xp.sqrt(xp.mean(x * x, axis=1) + EPSILON**2)  # At zero, the root has no gradient.
