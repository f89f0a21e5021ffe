"""Comparing whole models: the source with its graph, and the deployed C with both."""

from typing import NamedTuple

import numpy as np

from edgegait.device import host
from edgegait.device.comparison import differences
from edgegait.errors import CheckError
from edgegait.ir import Graph, Scaling, evaluate
from edgegait.model import Model, decide
from edgegait.ops.conversion import Conversion, Dequantize, Encode
from edgegait.pipeline import probes
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Job
from edgegait.report.accuracy import Outcome, compare
from edgegait.report.record import Accuracy
from edgegait.runtimes import tflite as runtimes


class _Tolerance(NamedTuple):
    inputs: float  # The share of inputs that may differ by more than float rounding and `spread`.
    spread: float  # A share of the outputs' range.


_EXACT = _Tolerance(0, 0)
_FLOAT = _Tolerance(1 / 8, 0)  # A last bit can take a sample across a tree's threshold, or to the next integer.
_OTHER_ROUNDING = _Tolerance(1 / 2, 0.1)  # Two int8 runtimes that round differently drift apart.


def _require_close(graph: Graph, x: np.ndarray, scores: np.ndarray, tolerance: _Tolerance, problem: str) -> None:
    actual, expected = (np.asarray(values, np.float32).reshape(len(x), -1) for values in (scores, evaluate(graph, x)))
    if actual.shape != expected.shape:
        raise CheckError(f"{problem}: it has {actual.shape[1]} outputs for {expected.shape[1]}")
    steps = [node.inputs[0].q.scale for node in graph.nodes if isinstance(node.op, Dequantize)]
    spread = max(np.ptp(np.nan_to_num(expected)), 32 * steps[-1] if steps else 0)  # Outputs may be nearly constant.
    noise = max((node.op.noise(node) for node in graph.nodes), default=0) + tolerance.spread * spread
    if (count := differences(actual, expected, noise=float(noise)).any(1).sum()) > len(x) * tolerance.inputs:
        error = np.nan_to_num(np.abs(actual - expected)).max()
        raise CheckError(f"{problem} on {count} of {len(x)} inputs, by up to {error:.3g}")


def _tolerance(graph: Graph) -> _Tolerance:
    """Between two runs of a graph whose float arithmetic may differ in its last bits."""
    inner = (node for node in graph.nodes if not isinstance(node.op, Conversion | Encode))
    has_floats = not all(node.is_quantized or node.op.aliases_input for node in inner)
    is_wide = any(node.is_quantized and node.op.scaling is Scaling.WIDE for node in graph.nodes)
    return _OTHER_ROUNDING if graph.is_quantized and (has_floats or is_wide) else _FLOAT


def source_equals_graph(job: Job, model: Model) -> None:
    """The model in its own runtime, against the imported graph after the exact passes."""
    is_quantized = model.graph.is_quantized
    if is_quantized and model.origin == "TFLite" and not runtimes.has_micro():
        job.notes.append("The import was not compared with TFLite Micro, which the extra edgegait[tflm] installs.")
        return
    x = probes.spaced(job.splits.train.x, probes.count(model)) if job.splits else probes.probes(model, None)
    tolerance = _tolerance(model.graph)
    if is_quantized and not model.source_rounds_alike:
        tolerance = _OTHER_ROUNDING
    elif is_quantized and tolerance is _FLOAT:
        tolerance = _EXACT
    problem = f"the imported graph differs from the {model.origin} model"
    _require_close(model.graph, x, model.source(x), tolerance, problem)


def accuracy(job: Job, deployment: Deployment) -> Accuracy | None:
    """From the portable twin, once it has been compared with the reference on real samples."""
    if not job.splits or not job.given:
        return None
    x, model = job.splits.test.x, deployment.model
    deployed = Outcome(*host.run(deployment.program, x))
    checked = probes.spaced(np.arange(len(x)), probes.count(model))
    problem = "the portable C differs from the reference"
    _require_close(model.graph, x[checked], deployed.scores[checked], _tolerance(model.graph), problem)
    scores = np.asarray(job.given.source(x)).reshape(len(x), -1)
    return compare(model.spec, job.splits, Outcome(scores, decide(job.given.spec, x, scores)), deployed)
