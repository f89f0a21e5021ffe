"""Measuring the range of every activation, so that quantization later needs no data."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from edgegait.errors import InputError
from edgegait.ir import Graph, Node, trace
from edgegait.ir.evaluate import batches
from edgegait.ops.recurrent import Lstm, Recurrent
from edgegait.spec import Range

Ranges = dict[str, Range]

_MOST_SAMPLES = 2048
_FEWEST_SAMPLES = 256
_MACS = 8e9  # A few seconds of work.
_OUTLIER_FACTOR = 4


def cell_name(node: Node) -> str:
    """The key of an LSTM's cell among the ranges."""
    return f"{node.output.name}:cell"


def calibrate(graph: Graph, x: np.ndarray, y: np.ndarray | None = None) -> Ranges:
    """The range of each channel of each activation, over a sample of all the data and of every class."""
    classes = y.ravel() if y is not None and y.dtype.kind in "biu" and y.size == len(x) else np.zeros(len(x), int)
    count = int(np.clip(_MACS / max(graph.macs, 1), _FEWEST_SAMPLES, _MOST_SAMPLES))
    chosen = spread(len(x), count, classes)
    ranges, peaks = _observe(graph, x[chosen])
    ordinary = _ordinary(peaks, classes[chosen])
    if ordinary.any() and not ordinary.all():
        ranges, _ = _observe(graph, x[chosen[ordinary]])
    if classes.any() and classes.max() < graph.output.size:
        ranges[graph.output.name] = _without_hopeless_classes(ranges[graph.output.name])
    return ranges


def spread(total: int, count: int, classes: np.ndarray | None = None) -> np.ndarray:
    """Indices of `count` samples from all over a data set, taken from each class in turn. Always the same ones."""
    if not total:
        raise InputError("there are no samples to calibrate on")
    order = np.random.default_rng(0).permutation(total)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        turn = np.arange(total) - np.searchsorted(classes[order], classes[order])
        order = order[np.argsort(turn, kind="stable")]
    return np.sort(order[:count])


def _activations(graph: Graph, x: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    values = trace(graph, x)
    for node in graph.nodes:
        if isinstance(node.op, Recurrent):
            # Every step's state is fed back at the output's scale, even if only the last one is kept.
            steps = node.op.steps(values[node.inputs[0]], *(tensor.values for tensor in node.inputs[1:]))
            values[node.output], cells = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
            if isinstance(node.op, Lstm):
                yield cell_name(node), cells
    yield from ((tensor.name, value) for tensor, value in values.items() if tensor.dtype == "float32")


def _observe(graph: Graph, x: np.ndarray) -> tuple[Ranges, np.ndarray]:
    """The ranges, and each sample's largest magnitude in each activation."""
    extents, peaks = defaultdict(list), defaultdict(list)
    for batch in batches(graph, x):
        for name, value in _activations(graph, batch):
            rows = value.reshape(len(batch), -1, value.shape[-1] if value.ndim > 1 else 1)
            if not np.isfinite(rows).all():
                rows = np.nan_to_num(rows, posinf=0, neginf=0)
            low, high = rows.min(1), rows.max(1)
            extents[name].append((low.min(0), high.max(0), rows.mean(1, np.float64).sum(0) / len(x)))
            peaks[name].append(np.maximum(-low, high).max(1))
    ranges = {}
    for name, parts in extents.items():
        low, high, mean = np.stack(parts, axis=1)
        ranges[name] = as_range(low.min(0), high.max(0), mean.sum(0))
    return ranges, np.stack([np.concatenate(parts) for parts in peaks.values()], axis=1)


def as_range(low: np.ndarray, high: np.ndarray, mean: np.ndarray) -> Range:
    low, high, mean = np.array([low, high, mean], np.float32).tolist()
    return Range(low=low, high=high, mean=mean)


def _ordinary(peaks: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which samples are no glitch. One wild sample would take the resolution from all others; a loud class counts."""
    typical = [np.quantile(peaks[classes == label], 0.5, axis=0, method="lower") for label in np.unique(classes)]
    limits = _OUTLIER_FACTOR * np.max([np.quantile(peaks, 0.99, axis=0, method="lower"), *typical], axis=0)
    return ((peaks <= limits) | (limits == 0)).all(1)


def _without_hopeless_classes(scores: Range) -> Range:
    """Let the score of a class that is far from ever winning saturate, so that it takes no resolution from the rest."""
    low, high = np.array(scores.low), np.array(scores.high)
    contenders = high >= low.max()
    floor = low[contenders].min() - (high.max() - low[contenders].min())
    return as_range(np.maximum(low, floor), np.maximum(high, floor), np.array(scores.mean))
