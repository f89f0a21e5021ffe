"""Comparing whole models: the source with its graph, and the deployed C with both."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgegait.device import host
from edgegait.errors import CheckError, InputError
from edgegait.evaluation.agreement import require_agreement
from edgegait.evaluation.damage import Allowance
from edgegait.evaluation.scoring import outcomes
from edgegait.pipeline import probes
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Given, Job
from edgegait.report.accuracy import compare
from edgegait.report.attempts import attempts
from edgegait.report.record import Accuracy

_RESHAPED = Allowance(drift=0.05, error=None)  # For a model that its user asked to have made smaller.


def _some_inputs(given: Given) -> np.ndarray:
    model = given.model
    return probes.some(model.graph, given.splits.train.x) if given.splits else probes.probes(model, None)


@contextmanager
def explaining_overflow(given: Given) -> Iterator[None]:
    """Past an overflow, the order of a sum decides between a number, infinity and NaN, so any check may fail."""
    try:
        yield
    except CheckError as error:
        if np.isfinite(given.model.source(_some_inputs(given))).all():
            raise
        raise InputError(f"the model itself gives NaN or infinity, so it cannot be checked: {error}") from error


def source_equals_graph(given: Given) -> None:
    """The model in its own runtime, against the imported graph after the exact passes."""
    model = given.model
    if model.has_own_runtime:
        x, problem = _some_inputs(given), f"the imported graph differs from the {model.origin} model"
        require_agreement(model.graph, x, model.source(x), problem, model.source_rounds_alike)


def accuracy(job: Job, given: Given, deployment: Deployment) -> Accuracy | None:
    """From the portable C, once it has been compared with the reference on real samples."""
    if not given.splits:
        return None
    x, model, compressed = given.splits.test.x, deployment.model, deployment.compressed
    scores, classes = host.run(deployment.program, x)
    problem = "the portable C differs from the reference"
    kept = model.signature.domain.admits(x) if model.signature.is_guarded else np.ones(len(x), bool)
    if kept.any():  # The guard lowers the scores of the others.
        require_agreement(
            model.graph, probes.some(model.graph, x[kept]), probes.some(model.graph, scores[kept]), problem
        )

    max_drift = job.options.max_drift
    allowance = _RESHAPED if compressed.fit or compressed.selection or model.spec.original else Allowance()
    if max_drift is not None:
        allowance = Allowance(max_drift, None)
    source = outcomes(given.model.signature, x, np.asarray(given.model.source(x)))
    result = compare(model, given.splits, source, outcomes(model.signature, x, scores, classes), allowance)
    if max_drift is not None and result.doubt:
        raise InputError(f"--max-drift cannot be evaluated: {result.doubt}")
    tried = attempts(model, given.splits, scores)
    if job.options.max_far is not None and not (tried and tried.strangers):
        raise InputError("--max-far cannot be evaluated: the test set has no impostor who was outside training")
    if job.options.max_frr is not None and not tried:
        raise InputError("--max-frr cannot be evaluated: the test set needs an owner and other people")
    return result.model_copy(update={"attempts": tried})
