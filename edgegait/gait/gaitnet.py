"""gaitnet: the recommended network, shaped by what each layer costs on a Cortex-M4."""

import numpy as np
from torch import Tensor, nn

from edgegait.gait.network import Network, Schedule, Standardise

# (filters, kernel, stride, dilation). Even kernels fill the processor's two-way multiply.
LAYERS = ((24, 6, 2, 1), (32, 4, 1, 1), (40, 4, 2, 1), (40, 4, 1, 1), (64, 2, 1, 4))


class GaitNet(Network):
    schedule = Schedule(epochs=100, adam_rate=6e-3, muon_rate=0.05)

    def __init__(self, x: np.ndarray, outputs: int) -> None:
        super().__init__()
        self.standardise = Standardise(x)
        self.convolutions = nn.Sequential()
        channels = 6
        for filters, kernel, stride, dilation in LAYERS:
            convolution = nn.Conv1d(channels, filters, kernel, stride, dilation=dilation, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm1d(filters), nn.ReLU()])
            channels = filters
        self.classify = nn.Linear(channels, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.classify(self.convolutions(self.standardise(x).transpose(1, 2)).mean(2))
