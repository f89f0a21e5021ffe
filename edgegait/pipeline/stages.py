"""The one place that orders the stages."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgegait import frontends, passes
from edgegait.data import MissingData, load_splits
from edgegait.data.archive import read_arrays
from edgegait.errors import InputError, UnsupportedError
from edgegait.ir import Shape
from edgegait.pipeline import (
    checks,
    compression,
    formats,
    front_end,
    meaning,
    output,
    oversize,
    reporting,
    streaming,
    windowing,
)
from edgegait.pipeline.board import Board
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Given, Job
from edgegait.pipeline.options import Options, default_name
from edgegait.report.record import Report
from edgegait.runtimes.tflite import sharing_a_child


class Build(NamedTuple):
    report: Report
    files: formats.Files  # With the report's renderings.
    training_data: Path | None  # Where the model says that it lies, whether or not it does.


def run(source: Any, options: Options) -> Report:
    """Nothing is written until every check has passed."""
    if options.out:
        output.require_writable(options.out)
    report, files, _ = build(source, options)
    if options.out:
        inputs = [_path(source), options.front_end, options.data, options.firmware]
        output.publish(options.out, report.model.name, files, inputs=inputs)
    return report


@np.errstate(all="warn", under="ignore")  # The default, which importing emlearn, for one, changes.
def build(source: Any, options: Options) -> Build:
    """Everything but writing."""
    formats.require_measurable(options)
    name = options.name or default_name(source)
    job, given = Job(name, _path(source), options, Board.of(options, name)), None
    try:
        with sharing_a_child():
            given = _load(source, options)
            with checks.explaining_overflow(given):
                report, files = _compile(job, given)
    except UnsupportedError as error:
        report, files = reporting.unsupported(job, given, error.refusals), {}
    files |= reporting.renderings(report)
    data = given and given.model.spec.data
    return Build(report, files, (job.path.resolve().parent / data.path).resolve() if job.path and data else None)


def _path(source: Any) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def _load(source: Any, options: Options) -> Given:
    """Training data that has gone is an error only for a stage that needs it."""
    for_loading = options.model_dump(include={"trust", "arch", "input_shape", "state", "keep_state", "fix_input"})
    arrays = {} if options.front_end else _array_shapes(options)
    model = frontends.load(source, arrays=arrays, detects=options.task == ("anomaly",), **for_loading)
    if options.front_end:
        front = frontends.load(options.front_end, trust=options.trust)
        model = front_end.joined(front, model, options)
    if not model.calibration:
        model = replace(model, graph=passes.optimize(model.graph))
    model = windowing.as_stated(meaning.as_stated(model, options), options)
    try:
        splits, missing = load_splits(model, options.data), None
    except MissingData as error:
        splits, missing = None, error
    return Given(*meaning.as_found(windowing.with_hop(model, options.hop), splits), missing)


def _compile(job: Job, given: Given) -> tuple[Report, formats.Files]:
    if job.options.max_drift is not None:
        given.require_data("--max-drift")
    if least_bytes := oversize.least_ram_bytes(job, given):
        return reporting.far_too_big(job, given, least_bytes), {}
    if job.options.max_far is not None or job.options.max_frr is not None:
        if not given.model.signature.domain.decision:
            raise InputError("--max-far and --max-frr are for authenticators, embeddings and verifiers")
        given.require_data("a budget for FAR or FRR")
    checks.source_equals_graph(given)
    model, selection = compression.select_features(job, given)
    if job.options.fit:
        deployment = _fitted(job, replace(given, model=model))
    else:
        deployment = Deployment.of(job, given, compression.quantize(job, replace(given, model=model)))
    deployment = replace(deployment, compressed=replace(deployment.compressed, selection=selection))
    deployment = streaming.streamed(job, deployment)
    accuracy = checks.accuracy(job, given, deployment)
    files, outputs = formats.write(job, given, deployment, accuracy)
    return reporting.complete(job, given, deployment, outputs, accuracy), files


def _fitted(job: Job, given: Given) -> Deployment:
    """QAT changes no size, so it waits until the model is known to fit."""
    plain = Deployment.of(job, given, compression.quantize(job, given, may_train=False))
    if plain.footprint.load(job.board.limits(job.options, plain.buffer_bytes)) > 1:
        limits = job.board.limits(job.options, given.model.signature.float_bytes)
        return Deployment.of(job, given, compression.fit(job, given, plain.compressed, limits))
    if plain.compressed.quantization == "qat":
        plain = Deployment.of(job, given, compression.quantize(job, given))
    notes = (*plain.compressed.notes, "The model meets its limits as it is, so --fit left it alone.")
    return replace(plain, compressed=replace(plain.compressed, notes=notes))


def _array_shapes(options: Options) -> dict[str, Shape]:
    """For a model that does not state the shapes of its inputs."""
    if not options.data or options.data.suffix.lower() != ".npz":
        return {}
    return {name: array.shape for name, array in read_arrays(options.data).items()}
