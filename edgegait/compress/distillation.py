"""Teaching a changed model to answer as the original does."""

import math

import numpy as np
import torch

from edgegait.compress.calibration import spread
from edgegait.compress.clock import Clock
from edgegait.compress.exam import has_classes
from edgegait.compress.student import Student
from edgegait.data.augment import rotate
from edgegait.data.splits import Samples
from edgegait.ir import Graph, evaluate
from edgegait.model import Model
from edgegait.ops.activations import Sigmoid
from edgegait.ops.movement import Reshape, Transpose
from edgegait.ops.normalization import LogSoftmax, Softmax
from edgegait.ops.recurrent import Recurrent

BATCH = 64
LABEL_SHARE = 0.5
MSE = 1.0
_MOST_VALUES = 4e7  # Of all the lessons' inputs.


def step_seconds(graph: Graph, batch: int = BATCH) -> float:
    """About what a training step takes on one core. Work is planned with this, not timed, so that it repeats."""
    loops = sum(12 * node.inputs[0].shape[0] for node in graph.nodes if isinstance(node.op, Recurrent))
    values = sum(tensor.size for tensor in graph.producer)
    return 2e-4 * len(graph.nodes) + 2e-5 * loops + batch * (1.2e-10 * graph.macs + 8e-9 * values)


def varied(model: Model, samples: Samples, count: int, rng: np.random.Generator) -> Samples:
    """`count` samples: the given ones, and then motion windows turned at random, or else mostly-one-sample blends."""
    if count <= len(samples):
        return samples[spread(len(samples), count)]
    more = samples[np.resize(rng.permutation(len(samples)), count - len(samples))]
    if model.spec.windowing and more.x.shape[-1] == 6:
        x = rotate(more.x, rng)
    else:
        shares = rng.uniform(0, 0.4, len(more)).astype(np.float32)
        x = more.x + ((samples.x[rng.integers(len(samples), size=len(more))] - more.x).T * shares).T
    return samples + Samples(**more.arrays | {"x": x})


def _before_squashing(graph: Graph) -> Graph:
    """The graph up to its logits, which say more than the probabilities made from them."""
    tensor, count = graph.output, len(graph.nodes)
    while count > 1 and isinstance(graph.nodes[count - 1].op, Softmax | LogSoftmax | Sigmoid | Reshape | Transpose):
        count -= 1
        tensor = graph.nodes[count].inputs[0]
    return Graph(graph.input, graph.nodes[:count], tensor)


def _log_odds(logits: torch.Tensor) -> torch.Tensor:
    logits = logits.reshape(len(logits), -1)
    return (torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits).log_softmax(1)


class Teacher:
    """The original model's answers to the training samples and to variations of them, worked out once."""

    def __init__(self, model: Model, samples: Samples, seconds: float, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        graph = _before_squashing(model.graph)
        affordable = 2.5 * seconds * 256 / step_seconds(graph, 256)
        count = min(affordable, _MOST_VALUES / graph.input.size, 20 * len(samples))
        self.lessons = varied(model, samples, max(int(count), BATCH), self.rng)
        self.head = graph.output.name
        self._x = torch.tensor(self.lessons.x, dtype=torch.float32).reshape(-1, *graph.input.shape)
        self._answers = torch.tensor(np.nan_to_num(evaluate(graph, self.lessons.x)))
        self._variance = float(self._answers.var(0).mean()) or 1.0
        self._odds = None
        if has_classes(model, samples):
            odds = _log_odds(self._answers).exp()
            if samples.targets.max() < odds.shape[1]:
                labels = torch.nn.functional.one_hot(torch.tensor(self.lessons.targets).long(), odds.shape[1])
                self._odds = odds.lerp(labels.float(), LABEL_SHARE)

    def batch(self, size: int = BATCH) -> tuple[torch.Tensor, np.ndarray]:
        chosen = self.rng.integers(len(self._x), size=size)
        return self._x[chosen], chosen

    def loss(self, outputs: torch.Tensor, chosen: np.ndarray) -> torch.Tensor:
        loss = MSE * (outputs - self._answers[chosen]).square().mean() / self._variance
        if self._odds is not None:
            loss = loss - (self._odds[chosen] * _log_odds(outputs)).sum(1).mean()
        return loss

    def teach(self, student: Student, seconds: float, rate: float, clock: Clock) -> Graph:
        """Train for about that long, or until more would only repeat the lessons, and return the student's graph."""
        if not student.parameters:
            return student.graph
        steps = math.ceil(min(seconds / step_seconds(student.graph), 12 * len(self._x) / BATCH))
        optimizer = torch.optim.Adam(student.parameters, rate, betas=(0.9, 0.99), foreach=True)
        for step in range(steps):
            if clock.is_out:
                break
            optimizer.param_groups[0]["lr"] = rate * min(20 * (step + 1) / steps, 1 - step / steps)
            x, chosen = self.batch()
            optimizer.zero_grad()
            self.loss(student.trace(x)[self.head], chosen).backward()
            if torch.nn.utils.clip_grad_norm_(student.parameters, 1, foreach=True).isfinite():
                optimizer.step()
            clock.advance(seconds / steps)
        return student.trained()
