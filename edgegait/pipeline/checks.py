"""Comparing whole models: the source with its graph, and the deployed C with both."""

import numpy as np

from edgegait.device import host
from edgegait.device.comparison import differences
from edgegait.errors import CheckError
from edgegait.ir import Graph, evaluate
from edgegait.model import Model, decide
from edgegait.ops.conversion import Conversion, Encode
from edgegait.pipeline import probes
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Job
from edgegait.report.accuracy import Outcome, compare
from edgegait.report.record import Accuracy
from edgegait.runtimes import tflite as runtimes

_EDGE_CASES = 1 / 8  # A last bit can take a sample across a tree's threshold, or to the next integer.
_ROUNDING_SHARE = 0.1  # Of the outputs' range: how far two int8 runtimes that round differently may drift apart.


def _require_close(graph: Graph, x: np.ndarray, scores: np.ndarray, *, rounds_alike: bool, problem: str) -> None:
    actual, expected = (np.asarray(values, np.float32).reshape(len(x), -1) for values in (scores, evaluate(graph, x)))
    if actual.shape != expected.shape:
        raise CheckError(f"{problem}: it has {actual.shape[1]} outputs for {expected.shape[1]}")
    noise = max((node.op.noise(node) for node in graph.nodes), default=0)
    wrong, errors = differences(actual, expected, noise=noise), np.nan_to_num(np.abs(actual - expected))
    if not rounds_alike:
        wrong &= errors > _ROUNDING_SHARE * np.ptp(np.nan_to_num(expected))
    if (count := wrong.any(1).sum()) > len(wrong) * (_EDGE_CASES if rounds_alike else 1 / 2):
        raise CheckError(f"{problem} on {count} of {len(wrong)} inputs, by up to {errors.max():.3g}")


def _is_integer_throughout(graph: Graph) -> bool:
    inner = (node for node in graph.nodes if not isinstance(node.op, Conversion | Encode))
    return all(node.is_quantized or node.op.aliases_input for node in inner)


def source_equals_graph(job: Job, model: Model) -> None:
    """The model in its own runtime, against the imported graph after the exact passes."""
    is_quantized = model.graph.is_quantized
    if is_quantized and model.origin == "TFLite" and not runtimes.has_micro():
        job.notes.append("The import was not compared with TFLite Micro, which the extra edgegait[tflm] installs.")
        return
    x = probes.spaced(job.splits.train.x, probes.count(model)) if job.splits else probes.probes(model, None)
    rounds_alike = not is_quantized or (
        model.origin != "ONNX" and model.source_rounds_alike and _is_integer_throughout(model.graph)
    )
    problem = f"the imported graph differs from the {model.origin} model"
    _require_close(model.graph, x, model.source(x), rounds_alike=rounds_alike, problem=problem)


def accuracy(job: Job, deployment: Deployment) -> Accuracy | None:
    """From the portable twin, once it has been compared with the reference on real samples."""
    if not job.splits or not job.given:
        return None
    x, model = job.splits.test.x, deployment.model
    deployed = Outcome(*host.run(deployment.program, x))
    checked = probes.spaced(np.arange(len(x)), probes.count(model))
    _require_close(
        model.graph,
        x[checked],
        deployed.scores[checked],
        rounds_alike=not model.graph.is_quantized or _is_integer_throughout(model.graph),
        problem="the portable C differs from the reference",
    )
    scores = np.asarray(job.given.source(x)).reshape(len(x), -1)
    return compare(model.spec, job.splits, Outcome(scores, decide(job.given.spec, x, scores)), deployed)
