"""Which axis of a model's input counts samples, and whether they are independent. Only running the model can tell."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgegait.errors import Refusal, UnsupportedError
from edgegait.frontends.messages import STATEFUL
from edgegait.ir import Shape

Runtime = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Batching:
    shape: Shape  # The whole input, as the model's runtime takes it.
    axis: int | None  # None: the whole input is one sample.
    output_axis: int = 0  # It matters only if the batch is fixed at more than one sample.

    @property
    def size(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def single_shape(self) -> Shape:
        """With a batch of 1."""
        return tuple(1 if axis == self.axis else size for axis, size in enumerate(self.shape))

    @property
    def sample_shape(self) -> Shape:
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.axis) or (1,)

    def source(self, runtime: Runtime, output_shape: Shape) -> Runtime:
        """Run any number of samples, one at a time, as the board will."""

        def run_one(sample: np.ndarray) -> np.ndarray:
            result = runtime(np.broadcast_to(sample.reshape(self.single_shape), self.shape).astype(np.float32))
            return (result if self.size == 1 else result.take(0, self.output_axis)).reshape(output_shape)

        return lambda x: np.stack(list(map(run_one, x))).astype(np.float32)


def output_batch_axis(runtime: Runtime, shape: Shape, axis: int) -> int | None:
    """The output's axis that follows this axis of the input, if an entry's result depends on that entry alone."""
    first, second = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    second.swapaxes(0, axis)[-1] = first.swapaxes(0, axis)[0]
    before, after = runtime(first), runtime(second)
    for other, size in enumerate(before.shape):
        if size == shape[axis] and np.allclose(before.take(0, other), after.take(-1, other), 1e-4, 1e-6, True):
            return other
    return None


def require_repeatable(title: str, runtime: Runtime, shape: Shape) -> None:
    """An export would freeze whatever makes two results for one input differ."""
    x, other = np.random.default_rng(1).standard_normal((2, *shape), np.float32)
    first, _, second = (np.array(runtime(given)) for given in (x, other, x))
    if not np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True):
        reason = f"it gave two results for one input, so it is random, or {STATEFUL[0]}"
        raise UnsupportedError(Refusal(title, "Model", reason, STATEFUL[1]))
