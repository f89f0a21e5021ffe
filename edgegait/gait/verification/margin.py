"""gaitnet as an embedding: trained with an angular margin, then pooled at every layer and whitened."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from edgegait.data.splits import Samples
from edgegait.frontends.emitter import Emitter
from edgegait.gait.batches import Batches
from edgegait.gait.gaitnet import LAYERS, convolutions, whitening
from edgegait.gait.network import Network, Schedule, refusing_short_windows, repeatable
from edgegait.gait.options import Options
from edgegait.ir import Builder, Graph
from edgegait.ops.common import RELU
from edgegait.ops.gait import EPSILON, GravityFrame, Rms
from edgegait.ops.linear import Conv
from edgegait.ops.movement import Concat
from edgegait.ops.normalization import UnitLength
from edgegait.spec import Precision, Windowing

_POOLED_LAYERS = 4
SIZE = sum(filters for filters, *_ in LAYERS[:_POOLED_LAYERS])  # Of the embedding.
_PROJECTED_SIZE = 64  # Only for training.
_MARGIN_RAD, _LOGIT_SCALE = 0.2, 16
_MARGIN_RAMP = 1 / 3  # Of the steps.
_PACE_SPREAD = 0.03
_SHRINKAGE = 0.01  # Of the mean variance.
_KEPT_BETWEEN_CLASSES = 0.5  # Of a class's offset, which whitening is not shown.
_MOST_WINDOWS = 30_000  # For whitening.
# A mirror reverses one axis of acceleration, and the other two of rotation. Reversing time reverses all rotation.
_MIRRORED, _REVERSED = torch.tensor([-1, 1, 1, 1, -1, -1]), torch.tensor([1, 1, 1, -1, -1, -1])
_VARIANTS = 4


def _frame(x: Tensor) -> Tensor:
    """[batch, time, axis] to [batch, channel, time]."""
    axes = x.transpose(1, 2).contiguous().unbind(1)
    return torch.stack(GravityFrame.of_axes(axes, partial(torch.mean, dim=1, keepdim=True), torch.sqrt), 1)


def _pooled(layers: Iterable[Callable[[Tensor], Tensor]], x: Tensor) -> Tensor:
    """The RMS over time of every channel of each layer in turn."""
    parts = []
    for layer in layers:
        x = layer(x)
        parts.append((x.square().mean(2) + EPSILON**2).sqrt())  # At zero, the root has no gradient.
    return torch.cat(parts, 1)


class _Classifier(Network):
    """Its scores are cosines, to a direction for each class."""

    schedule = Schedule(epochs=20, adam_rate=6e-3, muon_rate=0.03, batch_size=64, jitter=0.05, step_limits=(800, 8_000))

    def __init__(self, x: np.ndarray, classes: int) -> None:
        super().__init__()
        frames = _frame(torch.from_numpy(x[:_MOST_WINDOWS]))
        self.centre, self.spread = frames.mean((0, 2))[:, None], frames.std((0, 2))[:, None] + 1e-6
        self.convolutions = convolutions(len(self.centre), _POOLED_LAYERS)
        self.project = nn.Sequential(
            nn.BatchNorm1d(SIZE, affine=False),
            nn.Linear(SIZE, _PROJECTED_SIZE, bias=False),
            nn.BatchNorm1d(_PROJECTED_SIZE),
        )
        self.directions = nn.Parameter(0.1 * torch.randn(_VARIANTS * classes, _PROJECTED_SIZE))

    @property
    def layers(self) -> list[Any]:
        """Each is a convolution, its normalisation and a ReLU."""
        return [self.convolutions[first : first + 3] for first in range(0, len(self.convolutions), 3)]

    def prepare(self, x: Tensor) -> Tensor:
        return (_frame(x) - self.centre) / self.spread

    def forward(self, x: Tensor) -> Tensor:
        features = self.project(_pooled(self.layers, self.prepare(x)))
        return functional.normalize(features) @ functional.normalize(self.directions).T

    def learn(self, batches: Batches, epochs: int | None, title: str) -> None:
        with whitening(self.convolutions[0], batches, self.schedule.jitter, self.prepare):
            super().learn(batches, epochs, title)

    def loss(self, x: Tensor, y: Tensor, progress: float) -> Tensor:
        """A mirrored or reversed walk is a class of its own, so that a few people stand for more."""
        axes, variants = x.shape[2], torch.randint(_VARIANTS, (len(x), 1, 1))
        if axes == len(_MIRRORED):  # The channels of an accelerometer alone look the same in a mirror.
            x = torch.where(variants % 2 == 1, x * _MIRRORED, x)
        else:
            variants -= variants % 2
        x = torch.where(variants >= 2, x.flip(1) * _REVERSED[:axes], x)
        classes, cosines = _VARIANTS * y + variants.flatten(), self(x)
        angles = cosines.gather(1, classes[:, None]).clamp(-0.999, 0.999).acos()
        margin = _MARGIN_RAD * min(1, progress / _MARGIN_RAMP)
        logits = _LOGIT_SCALE * cosines.scatter(1, classes[:, None], (angles + margin).cos())
        return functional.cross_entropy(logits, classes)


class Embedding(Network):
    """The trained layers, with their normalisations folded in."""

    precision = Precision(scales_inputs=True, floats=frozenset({"statistics:Concat1"}))

    @torch.no_grad()
    def __init__(self, trained: Any) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(fuse_conv_bn_eval(*layer[:2]) for layer in trained.layers)
        first = self.layers[0]
        first.weight /= trained.spread
        first.bias -= (first.weight * trained.centre).sum((1, 2))
        self.whiten = nn.Linear(SIZE, SIZE)

    def statistics(self, x: Tensor) -> Tensor:
        return _pooled((nn.Sequential(layer, nn.ReLU()) for layer in self.layers), _frame(x))

    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(self.whiten(self.statistics(x)))

    @torch.no_grad()
    def learn_whitening(self, samples: Samples) -> None:
        samples = samples[:: max(1, len(samples) // _MOST_WINDOWS)]
        values = torch.cat(list(map(self.statistics, torch.from_numpy(samples.x.copy()).split(256)))).double().numpy()
        mean, recording = values.mean(0), samples.arrays["recording"]
        spread = values - mean
        for number in np.unique(samples.targets):
            own = samples.targets == number
            if len(np.unique(recording[own])) > 1:  # What a person keeps from session to session is flattened less.
                spread[own] -= _KEPT_BETWEEN_CLASSES * spread[own].mean(0)
        variances, axes = np.linalg.eigh(np.cov(spread.T))
        # Not turned back to the channels: a large diagonal would leave the other weights few steps of int8.
        weights = (axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean())).T
        self.whiten.weight.copy_(torch.from_numpy(weights))
        self.whiten.bias.copy_(torch.from_numpy(-weights @ mean))

    def graph(self, imported: Graph) -> Graph:
        """With operators of its own for the first step and the pooling, which ONNX spells out in dozens."""
        builder, pooled = Builder(imported.input.shape, imported.input.name), []
        x = Emitter(builder, "gravity frame").add(GravityFrame(), builder.input)
        for number, layer in enumerate(self.layers, 1):
            weights, bias = layer.weight.detach().permute(0, 2, 1).numpy(), layer.bias.detach().numpy()
            convolution = Conv(layer.stride, layer.dilation, ((0, 0),), bounds=RELU)
            x = Emitter(builder, f"convolution {number}").add(convolution, x, weights, bias)
            pooled.append(Emitter(builder, f"pool {number}").add(Rms(), x))
        x = Emitter(builder, "statistics").add(Concat(0), *pooled)
        x = Emitter(builder, "whitening").dense(x, *(each.detach().numpy() for each in self.whiten.parameters()))
        return builder.finish(Emitter(builder, "embedding").add(UnitLength(), x))


def fit(samples: Samples, options: Options, windowing: Windowing) -> Embedding:
    """Each person's each activity is a class."""
    pairs = np.column_stack([samples.arrays["subject"], samples.arrays["activity"]])
    classes = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    labelled = replace(samples, y=classes)
    with repeatable(options.seed, Network.threads):
        classifier = _Classifier(samples.x, int(classes.max()) + 1)
        with refusing_short_windows(options, samples.x):
            classifier.eval().scores(samples.x[:1])
        batches = Batches(labelled, options.seed, windowing.channels, turned=False, pace_spread=_PACE_SPREAD)
        classifier.learn(batches, options.epochs, f"Training {options.model}")
        embedding = Embedding(classifier).eval()
        embedding.learn_whitening(labelled)
    return embedding
