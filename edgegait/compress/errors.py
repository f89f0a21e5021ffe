"""Where quantization loses precision."""

import numpy as np

from edgegait.compress.calibration import Ranges, spread
from edgegait.compress.ptq import prepare
from edgegait.ir import Graph, Node, Tensor, trace
from edgegait.spec import Record

_MACS = 4e9
_VALUES = 2e7  # Of all activations, for all samples.


class LayerError(Record):
    """Both figures are root-mean-square errors, as fractions of the float values' standard deviation."""

    layer: str
    operator: str
    error: float  # At this layer's output in the deployed model, so it includes what earlier layers lost.
    cost: float  # At the model's output, when this layer alone is int8.


def layer_errors(graph: Graph, int8_graph: Graph, x: np.ndarray, ranges: Ranges) -> list[LayerError]:
    """The error of each int8 layer that computes something, on a sample of `x`."""
    integer = {node.output.name: node for node in int8_graph.nodes if node.output.quant}
    kept = {node.name for node in graph.nodes} & {node.name for node in int8_graph.nodes if not node.is_quantized}
    graph, _ = prepare(graph, ranges, kept - {node.name for node in integer.values()})
    layers = [node for node in graph.nodes if node.output.name in integer and not node.op.aliases_input]
    affordable = min(_MACS / max(graph.macs * len(layers), 1), _VALUES / sum(t.size for t in graph.producer))
    x = x[spread(len(x), int(np.clip(affordable, 8, 256)))]
    exact, deployed = trace(graph, x), trace(int8_graph, x)
    errors = []
    for node in layers:
        twin = integer[node.output.name]
        error = _relative(twin.output.q.dequantize(deployed[twin.output]), exact[node.output])
        alone = _resume(graph, exact, {node.output: _run_rounded(twin, [exact[t] for t in node.activations])})
        cost = _relative(alone, exact[graph.output])
        errors.append(LayerError(layer=node.name, operator=node.op.title, error=error, cost=cost))
    return errors


def _run_rounded(node: Node, inputs: list[np.ndarray]) -> np.ndarray:
    rounded = (t.q.quantize(real) if t.quant else real for t, real in zip(node.activations, inputs, strict=True))
    return node.output.q.dequantize(node.run(*rounded))


def _resume(graph: Graph, values: dict[Tensor, np.ndarray], changed: dict[Tensor, np.ndarray]) -> np.ndarray:
    """The output, computing again only what depends on the changed activations."""
    for node in graph.nodes:
        if changed.keys() & node.activations:
            changed[node.output] = node.run(*(changed.get(tensor, values[tensor]) for tensor in node.activations))
    return changed[graph.output]


def _relative(values: np.ndarray, exact: np.ndarray) -> float:
    finite = np.isfinite(values) & np.isfinite(exact)
    values, exact = (np.where(finite, array, 0).astype(np.float64) for array in (values, exact))
    return float(np.sqrt(np.mean((values - exact) ** 2)) / (exact.std() or 1))
