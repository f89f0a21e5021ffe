"""The lossy stages: fewer features, quantization, and fitting to a budget. Each loads its libraries only if it runs."""

from dataclasses import replace

from edgegait import passes
from edgegait.backends import c
from edgegait.compress import errors, ptq, scores
from edgegait.compress.calibration import calibrate, calibrate_model
from edgegait.compress.classical import packing
from edgegait.compress.precision import keeping_float
from edgegait.data.splits import Splits
from edgegait.errors import InputError
from edgegait.evaluation.damage import Allowance
from edgegait.fit.packing_search import pack
from edgegait.fit.precision_search import PrecisionSearch, validation_for
from edgegait.fit.record import Footprint
from edgegait.fit.selection import Selection
from edgegait.ir import Graph
from edgegait.model import Model
from edgegait.ops.fixed_audio import FixedPoint
from edgegait.ops.svm_knn import VectorModel
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Compressed, Given, Job
from edgegait.pipeline.options import Options
from edgegait.pipeline.probes import probes
from edgegait.spec import Calibration, Precision


def select_features(job: Job, given: Given) -> tuple[Model, Selection | None]:
    options = job.options
    if options.features == "all":
        return given.model, None
    _require_trainable(given.model, "--features")
    if not given.model.is_classical:
        raise InputError("--features is for scikit-learn and boosted models; to shrink a network, use --fit")
    splits, flash_bytes = given.require_data("--features"), job.board.limits(options).flash_bytes
    from edgegait.fit.features import minimize

    model, selection = minimize(given.model, splits, options.features, options.selector, flash_bytes, options.seed)
    return (model if model.calibration else replace(model, graph=passes.optimize(model.graph))), selection


def _require_trainable(model: Model, option: str) -> None:
    if model.is_classical and model.estimator is None:
        raise InputError(f"{option} fits the model again, and this form of it cannot be; give the estimator itself")


def quantize(job: Job, given: Given, *, may_train: bool = True) -> Compressed:
    options, model = job.options, given.model
    if model.graph.is_quantized or model.is_compressed or _is_fixed_point(model.graph):
        if options.keep_float:
            raise InputError("--keep-float needs the float model, and this one is already quantized")
        ignored = [name for name in ("quant", "precision") if getattr(options, name) != getattr(Options(), name)]
        notes = [
            f"--{name} {getattr(options, name)} has no effect: the model keeps its own quantization."
            for name in ignored
        ]
        return Compressed(model, model, "imported", tuple(notes))
    if options.quant == "none" or options.is_m2cgen_only:
        return Compressed(model, model, "none")
    if model.is_classical and not packing.needs_ranges(model.graph):
        return _packed(job, given)
    if given.splits is None and model.calibration is None:
        return _sized(job, given)
    return _quantized(job, given, may_train)


def _is_fixed_point(graph: Graph) -> bool:
    """A front end on its own may compute in integers that have no scale."""
    costly = [node.op for node in graph.nodes if node.op.macs(node)]
    return bool(costly) and all(isinstance(op, FixedPoint) for op in costly)


def _precision(model: Model, options: Options) -> Precision:
    """Where a search starts: from what training found, with the layers that cannot be int8 or are not to be."""
    floats = keeping_float(model.graph, options.keep_float)
    stored = model.calibration.precision if model.calibration else Precision()
    if model.is_classical:
        stored = stored if model.calibration and stored.floats else packing.dense_precision(model.graph)
        floats |= packing.outside_dense_layers(model.graph)
    if options.precision == "auto":
        floats |= stored.floats | scores.tails(model.graph, scores.open_ended(model.graph, model.signature))
    everything = frozenset(node.output.name for node in model.graph.nodes)
    int16 = {"int8": frozenset(), "int16": everything}.get(options.precision, stored.int16)
    return stored.model_copy(update={"floats": floats, "int16": int16})


def _sized(job: Job, given: Given) -> Compressed:
    """Costs hardly depend on ranges, so those of noise will do."""
    model, options = given.model, job.options
    if options.quant == "qat":
        given.require_data("--quant qat")
    if options.format:
        given.require_data("quantizing a float model", "; or pass --quant none")
    graph = ptq.quantize(model.graph, calibrate(model.graph, probes(model, None)), _precision(model, options))
    return Compressed(replace(model, graph=graph), model, "ptq", is_sizing_only=True)


def _quantized(job: Job, given: Given, may_train: bool) -> Compressed:
    options, model, splits = job.options, given.model, given.splits
    method, notes, precision = options.quant, [], _precision(model, options)
    if method == "qat" and not _can_train(model):
        method, notes = "ptq", ["QAT cannot train through this model's estimator, so it was quantized with PTQ."]
    if method == "qat" and may_train:
        splits = given.require_data("--quant qat")
    # Stored ranges give the same bytes with or without the recordings. Data that the user names is to be used.
    calibration = None if options.data else model.calibration
    if splits is None:
        assert calibration
        graph = ptq.quantize(model.graph, calibration.ranges, precision)
        return Compressed(replace(model, graph=graph), model, method, tuple(notes))

    rounding_samples = errors.rounding_samples(model.graph, splits.train.x)
    is_fresh, calibration = calibration is None, calibration or Calibration(ranges=calibrate_model(model, splits.train))
    search = PrecisionSearch(validation_for(model, splits, options.seed), calibration, _allowance(options))
    best = search.version(precision, rounding_samples if is_fresh else None)
    best = search.repaired(best, rounding_samples, False, lambda graph: True)
    if method == "qat" and may_train:
        from edgegait.compress import qat

        graph, sentence = qat.train(model, calibration.ranges, splits, best.precision, options.seed, best.graph)
        if options.precision != "auto" or not search.is_damaged(graph):
            best = replace(best, graph=graph)
        else:
            method, sentence = "ptq", f"{sentence} That was still damaged, so precision was raised from PTQ's."
        notes.append(sentence)
    if options.precision == "auto" and (method == "ptq" or not may_train):
        best = search.repaired(best, rounding_samples, True, lambda graph: _fits(job, model, graph))
    layer_errors = errors.layer_errors(
        *ptq.prepare(model.graph, calibration.ranges, best.precision), best.graph, splits.validation.x
    )
    return Compressed(
        replace(model, graph=best.graph), model, method, tuple(notes), tuple(layer_errors), best.precision, best.repairs
    )


def _allowance(options: Options) -> Allowance:
    """A looser budget than the usual one frees the values too."""
    usual = Allowance()
    if options.max_drift is None:
        return usual
    return Allowance(options.max_drift, usual.error if options.max_drift <= usual.drift else None)


def _fits(job: Job, model: Model, graph: Graph) -> bool:
    """By the cost model."""
    room = job.board.room(job.options, model.signature.float_bytes)
    estimates = (each(graph, job.options.optimize or "speed", room) for each in (c.quick_estimate, c.estimate))
    return any(max(needs.loads(room.limits)) <= 1 for needs in estimates)


def _can_train(model: Model) -> bool:
    """Gradients pass neither through scikit-learn's steps, nor through the SVM at the end of a verifier."""
    return not model.is_classical and not any(isinstance(node.op, VectorModel) for node in model.graph.nodes)


def _packed(job: Job, given: Given) -> Compressed:
    options, model = job.options, given.model
    notes = ["QAT is for networks, so this model was packed as --quant ptq does."] if options.quant == "qat" else []
    validation = validation_for(model, given.splits, options.seed) if given.splits else None
    graph, sentences, repairs = pack(
        model.graph, options.keep_float, options.precision, validation, _allowance(options)
    )
    packed = replace(model, graph=graph, notes=(*model.notes, *sentences))
    return Compressed(packed, model, "ptq", tuple(notes), repairs=repairs)


def fit(job: Job, given: Given, plain: Compressed, limits: Footprint) -> Compressed:
    model, options = given.model, job.options
    _require_trainable(model, "--fit")
    if not model.is_classical and not _can_train(model):
        raise InputError("--fit cannot retrain through a support vector machine; enrol with --scorer euclidean")
    splits: Splits = given.require_data("the model is over its limits, and --fit")
    from edgegait.fit.search import search

    def compressed(candidate: Model) -> Compressed:
        is_trained = model.estimator is None and candidate.graph.is_quantized
        fitted = replace(candidate, calibration=None, is_compressed=True)
        return Compressed(fitted, fitted, "qat" if is_trained else plain.quantization)

    winner, record = search(
        model,
        splits,
        limits,
        lambda candidate: Deployment.of(job, given, compressed(candidate)).footprint,
        quant=options.quant,
        optimize=options.optimize,
        room=job.board.room(options, model.signature.float_bytes),
        keep_float=options.keep_float,
        start=plain.precision,
        seconds=options.fit_seconds,
        seed=options.seed,
    )
    return replace(compressed(winner), fit=record)
