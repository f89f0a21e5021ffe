"""Training batches: windows cut afresh, and turned as a sensor is when it is put back on."""

from collections.abc import Iterator

import numpy as np
import torch

from edgegait.data.augment import rotate
from edgegait.data.splits import Samples


class Batches:
    """An endless, seeded supply of (windows, targets)."""

    def __init__(self, samples: Samples, seed: int) -> None:
        self.samples, self.rng = samples, np.random.default_rng(seed)
        # A window that the next one overlaps can slide towards it, and so never leaves the samples given.
        self.slack = np.zeros(len(samples), int)
        if samples.start is not None and samples.recording is not None:
            steps = np.diff(samples.start)
            overlaps = (samples.recording[1:] == samples.recording[:-1]) & (steps > 0) & (steps < samples.x.shape[1])
            self.slack[:-1] = np.where(overlaps, steps, 0)

    def __len__(self) -> int:
        return len(self.samples)

    def of_size(self, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        size = min(size, len(self))
        while True:
            for chosen in self.rng.permutation(len(self))[: len(self) // size * size].reshape(-1, size):
                yield self.windows(chosen), torch.from_numpy(self.samples.targets[chosen])

    def windows(self, chosen: np.ndarray) -> torch.Tensor:
        """New versions of the windows at these indices."""
        length, slack = self.samples.x.shape[1], self.slack[chosen, None]
        times = np.arange(length) + self.rng.integers(slack + 1)
        rows = chosen[:, None] * length + np.where(times < length, times, times + length - slack)
        return torch.from_numpy(rotate(self.samples.x.reshape(-1, 6).take(rows, axis=0), self.rng))
