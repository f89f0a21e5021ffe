"""Measuring the range of every activation, so that quantization later needs no data."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from edgegait.compress import scores
from edgegait.data.splits import Samples, spread
from edgegait.errors import InputError
from edgegait.ir import Graph, trace
from edgegait.ir.evaluate import batches
from edgegait.model import Model
from edgegait.ops.recurrent import Lstm, Recurrent
from edgegait.passes.channels import cell_name
from edgegait.passes.repeats import repeated
from edgegait.spec import Range

Ranges = dict[str, Range]

_MOST_SAMPLES = 2048
_FEWEST_SAMPLES = 256
_MACS = 8e9  # A few seconds of work.
_IMPOSSIBLE_FACTOR = 100  # No sensor that resolves its usual values reaches this many times their peak.
_TAIL_SAMPLES = 8
_MOST_STRETCH = 2
_STEPS_PER_SAMPLE = 8  # The steps of a sequence resemble each other.


def calibrate_model(model: Model, samples: Samples) -> Ranges:
    """With what else the model must take: its domain's variations, and inputs that raise an open-ended score."""
    graph, signature = model.graph, model.signature
    x, classes = signature.domain.varied(samples.x, np.random.default_rng(0)), samples.classes
    if ports := scores.open_ended(graph, signature):
        return calibrate(graph, x, also=scores.excursions(graph, ports, x))
    # A clipped value seldom changes a decision, but a single one can ruin an output that is judged by its values.
    also = None if all(port.decides or port.shares_a_unit for port in signature.outputs) else _as_if_more(graph, x)
    return calibrate(graph, x, classes, also=also, hopeless_classes=signature.outputs[0].task == "classify")


def _as_if_more(graph: Graph, x: np.ndarray) -> np.ndarray | None:
    """Few samples, stretched to the extremes of many. An exponential tail's grow with the logarithm of the count."""
    if graph.has_state or not 1 < len(x) < _MOST_SAMPLES:
        return None
    x = x[_ordinary(np.abs(x).reshape(len(x), -1).max(1, keepdims=True), np.zeros(len(x)))]
    stretch, mean = min(np.log(_MOST_SAMPLES) / np.log(len(x)), _MOST_STRETCH), x.mean(0)
    return (mean + stretch * (x[spread(len(x), _FEWEST_SAMPLES)] - mean)).astype(np.float32)


def calibrate(
    graph: Graph,
    x: np.ndarray,
    y: np.ndarray | None = None,
    *,
    also: np.ndarray | None = None,
    hopeless_classes: bool = True,
) -> Ranges:
    """The range of each channel of each activation, over a sample of all the data and of every class."""
    if not len(x):
        raise InputError("there are no samples to calibrate on")
    classes = y.ravel() if y is not None and y.dtype.kind in "biu" and y.size == len(x) else np.zeros(len(x), int)
    count = int(np.clip(_MACS / max(graph.macs, 1), _FEWEST_SAMPLES, _MOST_SAMPLES))
    count = max(_TAIL_SAMPLES, _STEPS_PER_SAMPLE * count // x.shape[1]) if graph.has_state else count
    chosen = np.union1d(spread(len(x), count, classes), loudest(x))
    ranges, peaks = _observe(graph, x[chosen])
    ordinary = _ordinary(peaks, classes[chosen])
    if ordinary.any() and not ordinary.all():
        ranges, _ = _observe(graph, x[chosen[ordinary]])
    if also is not None and len(also):
        wider, _ = _observe(graph, also)
        ranges = {
            name: as_range(
                np.minimum(each.low, wider[name].low), np.maximum(each.high, wider[name].high), np.array(each.mean)
            )
            for name, each in ranges.items()
        }
    for names in repeated(ranges):
        ranges |= _pooled({name: ranges[name] for name in names})
    first = graph.outputs[0]
    if hopeless_classes and classes.any() and classes.max() < first.size and not graph.consumers[first]:
        ranges[first.name] = _without_hopeless_classes(ranges[first.name])
    return ranges


def _pooled(ranges: Ranges) -> Ranges:
    if len({len(each.low) for each in ranges.values()}) > 1:
        return ranges
    lows, highs, means = np.array([[each.low, each.high, each.mean] for each in ranges.values()]).swapaxes(0, 1)
    return dict.fromkeys(ranges, as_range(lows.min(0), highs.max(0), means.mean(0)))


def loudest(x: np.ndarray) -> np.ndarray:
    """The samples that stray furthest, since a rare event may be what a model is for."""
    rows = np.nan_to_num(x.reshape(len(x), -1), posinf=0, neginf=0)
    usual = rows[spread(len(x), _FEWEST_SAMPLES)]
    distances = (np.abs(rows - usual.mean(0)) / (usual.std(0) + 1e-30)).max(1)
    return np.argsort(distances)[-_TAIL_SAMPLES:]


def _activations(graph: Graph, x: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    values = trace(graph, x)
    widened = {}
    for node in graph.nodes:
        if isinstance(node.op, Recurrent):
            # Every step's state is fed back at the output's scale, even if only the last one is kept.
            source, *constants = node.inputs
            sequences = values[source].reshape(len(x), -1, source.width) if node.op.keeps_state else values[source]
            steps = node.op.steps(None, sequences, *(tensor.values for tensor in constants))
            widened[node.output], cells = (np.stack(part, axis=1) for part in zip(*steps, strict=True))
            if isinstance(node.op, Lstm):
                yield cell_name(node), cells
    yield from ((tensor.name, value) for tensor, value in (values | widened).items() if tensor.dtype == "float32")


def _observe(graph: Graph, x: np.ndarray) -> tuple[Ranges, np.ndarray]:
    """The ranges, and each sample's largest magnitude in each activation."""
    extremes, sums, counts, peaks = defaultdict(list), defaultdict(list), Counter[str](), defaultdict(list)
    for batch in batches(graph, x):
        for name, value in _activations(graph, batch):
            rows = value.reshape(len(batch), -1, value.shape[-1] if value.ndim > 1 else 1)
            if not np.isfinite(rows).all():
                rows = np.nan_to_num(rows, posinf=0, neginf=0)
            ends = np.stack([-rows.min(1), rows.max(1)], axis=1)
            extremes[name].append(_highest(ends))
            sums[name].append(rows.sum((0, 1), np.float64))
            counts[name] += rows.size // rows.shape[-1]
            peaks[name].append(ends.max((1, 2)))
    ranges = {}
    for name, parts in extremes.items():
        below, above = _with_headroom(_highest(np.concatenate(parts)), counts[name])
        ranges[name] = as_range(-below, above, np.sum(sums[name], axis=0) / counts[name])
    return ranges, np.stack([np.concatenate(parts) for parts in peaks.values()], axis=1)


def _highest(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[-_TAIL_SAMPLES:]


def _with_headroom(tails: np.ndarray, count: int) -> np.ndarray:
    """New samples will pass the extremes of these. Leave the room that makes clipping and rounding least together.

    `tails` is [rank, side, channel], rising. Each side is taken to fall off exponentially.
    """
    ends = tails[-1].astype(np.float64)
    span, decay = ends.sum(0), (np.median(tails, axis=0) - tails[0]) / np.log(2)
    ratio = np.divide(12 * 255**2 * decay, count * span, out=np.zeros_like(ends), where=span > 0)
    room = np.minimum(decay * np.log(np.maximum(ratio, 1)), span / 2)
    # Values that stop short of zero, as after a ReLU, seldom cross it.
    return np.where(ends <= 0, np.minimum(ends + room, 0), ends + room)


def as_range(low: np.ndarray, high: np.ndarray, mean: np.ndarray) -> Range:
    largest = np.finfo(np.float32).max  # Headroom may pass it.
    low, high, mean = np.array([low, high, mean]).clip(-largest, largest).astype(np.float32).tolist()
    return Range(low=low, high=high, mean=mean)


def _ordinary(peaks: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which samples are possible. One glitch would take the resolution from all others, but a rare event counts."""
    typical = [np.quantile(peaks[classes == label], 0.5, axis=0, method="lower") for label in np.unique(classes)]
    limits = _IMPOSSIBLE_FACTOR * np.max([np.quantile(peaks, 0.99, axis=0, method="lower"), *typical], axis=0)
    return ((peaks <= limits) | (limits == 0)).all(1)


def _without_hopeless_classes(seen: Range) -> Range:
    """Let the score of a class that is far from ever winning saturate, so that it takes no resolution from the rest."""
    low, high = np.array(seen.low), np.array(seen.high)
    contenders = high >= low.max()
    floor = low[contenders].min() - (high.max() - low[contenders].min())
    return as_range(np.maximum(low, floor), np.maximum(high, floor), np.array(seen.mean))
