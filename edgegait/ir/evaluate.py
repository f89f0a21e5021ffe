"""The reference: a graph's meaning, computed with NumPy."""

from collections.abc import Iterator

import numpy as np

from edgegait.ir.graph import Graph, Tensor

_BATCH_VALUES = 1 << 20  # Keeps a batch's largest activation near the size of a processor's cache.


def trace(graph: Graph, x: np.ndarray) -> dict[Tensor, np.ndarray]:
    """Every activation, for one batch of inputs."""
    values = {graph.input: np.asarray(x, np.float32).reshape(-1, *graph.input.shape)}
    for node in graph.nodes:
        values[node.output] = node.run(*(values[tensor] for tensor in node.activations))
    return values


def batches(graph: Graph, x: np.ndarray) -> Iterator[np.ndarray]:
    """Cut samples into batches that `trace` can hold."""
    largest = max(tensor.size for tensor in (graph.input, *graph.producer))
    step = max(1, _BATCH_VALUES // largest)
    return (x[start : start + step] for start in range(0, len(x), step))


def evaluate(graph: Graph, x: np.ndarray) -> np.ndarray:
    """The output for any number of samples."""
    return np.concatenate([trace(graph, batch)[graph.output] for batch in batches(graph, x)])
