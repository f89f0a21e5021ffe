"""gaitnet: the recommended network, shaped by what each layer costs on a Cortex-M4."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from edgegait.data.splits import spread
from edgegait.domains.channels import CHANNELS
from edgegait.gait.batches import Batches
from edgegait.gait.network import Network, Schedule, Standardise

# (filters, kernel, stride, dilation). Flash is the tight budget, so layers are narrow and reuse each weight at many
# positions. Even kernels fill the processor's two-way multiply, and the last layer's dilation takes in a whole step.
LAYERS = ((24, 6, 2, 1), (32, 4, 1, 1), (32, 4, 2, 1), (32, 4, 1, 1), (64, 2, 1, 4))
_SHRINKAGE = 0.01  # Of the mean variance. No direction is raised more than tenfold, so that int8 keeps it.
_WHITENING_WINDOWS = 1000


def convolutions(width: int, count: int = len(LAYERS)) -> nn.Sequential:
    layers = nn.Sequential()
    for filters, kernel, stride, dilation in LAYERS[:count]:
        convolution = nn.Conv1d(width, filters, kernel, stride, dilation=dilation, bias=False)
        layers.extend([convolution, nn.BatchNorm1d(filters), nn.ReLU(inplace=True)])
        width = filters
    return layers


class _Mixed(nn.Module):
    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.matrix = matrix

    def forward(self, weights: Tensor) -> Tensor:
        return (weights.flatten(1) @ self.matrix).reshape(weights.shape)


@contextmanager
def whitening(
    convolution: nn.Module, batches: Batches, jitter: float, prepare: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    """Train the first convolution as if its patches were white. It ends as a plain one.

    `prepare` makes windows into its input, [batch, channel, time]. On a head, gravity and slow turns are many times
    larger than the footfalls that tell people apart.
    """
    x, taps = prepare(batches.windows(spread(len(batches), _WHITENING_WINDOWS), jitter)), LAYERS[0][1]
    variances, axes = torch.linalg.eigh(x.unfold(2, taps, taps).transpose(1, 2).flatten(2).flatten(0, 1).T.cov())
    matrix = axes / (variances + _SHRINKAGE * variances.mean() + 1e-9).sqrt() @ axes.T
    parametrize.register_parametrization(convolution, "weight", _Mixed(matrix))
    yield
    parametrize.remove_parametrizations(convolution, "weight")


class GaitNet(Network):
    schedule = Schedule(
        epochs=100,
        adam_rate=6e-3,
        muon_rate=0.05,
        weight_decay=0.15,
        smoothing=0.2,
        jitter=0.05,
        step_limits=(1_500, 10_000),
    )

    def __init__(self, x: np.ndarray, outputs: int, channels: Sequence[str] = CHANNELS) -> None:
        super().__init__()
        self.standardise = Standardise(x, channels)
        self.convolutions = convolutions(len(channels))
        self.classify = nn.Linear(LAYERS[-1][0], outputs)
        self.normalise: nn.Module = nn.Identity()

    def prepare(self, x: Tensor) -> Tensor:
        return self.standardise(x).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.normalise(self.classify(self.convolutions(self.prepare(x)).mean(2)))

    def learn(self, batches: Batches, epochs: int | None, title: str) -> None:
        with whitening(self.convolutions[0], batches, self.schedule.jitter, self.prepare):
            super().learn(batches, epochs, title)
        if self.classify.out_features > 1:
            self.normalise = nn.Softmax(1).eval()  # As a score for one person, a probability beats its logit.
