"""Each output format's files, read back and run before anything is written."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

from edgegait.backends import onnx, tflite
from edgegait.backends.c.program import Program
from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.firmware.headers import c_files
from edgegait.frontends import native
from edgegait.ir import Scaling
from edgegait.ops.conversion import Conversion, Encode
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Compressed, Given, Job
from edgegait.pipeline.options import DEFAULT_FORMATS, Options
from edgegait.report import words
from edgegait.report.record import Accuracy, Output
from edgegait.spec import Original

Files = dict[str, str | bytes]  # By path within the output folder.
Written = tuple[Files, dict]  # And what the report says of them.
_MOST_REASONS = 2


def has_c(options: Options) -> bool:
    """Whether C is written. The verdict is then about that C, and otherwise about the exported files."""
    return not options.format or not {"tflite", "onnx"}.issuperset(options.format)


def require_measurable(options: Options) -> None:
    """Without C, only a TFLite file's size and arena are known."""
    asked = {"--max-latency": options.max_latency is not None, "--fit": options.fit}
    if "tflite" not in options.format:
        asked |= {"--max-flash": options.max_flash is not None, "--max-ram": options.max_ram is not None}
    if not has_c(options) and (unknown := [option for option, is_given in asked.items() if is_given]):
        raise InputError(
            f"{words.series(unknown)} cannot be evaluated for --format {','.join(options.format)}, "
            "which writes no C to measure; add c to the formats"
        )


def write(job: Job, given: Given, deployment: Deployment, accuracy: Accuracy | None) -> tuple[Files, list[Output]]:
    if deployment.compressed.is_sizing_only:
        return {}, []
    files: Files = {}
    outputs, fit = [], deployment.compressed.fit
    writers = _WRITERS | {"m2cgen": partial(_m2cgen, given), "egm": partial(_egm, accuracy)}
    for name in (*(job.options.format or DEFAULT_FORMATS), *(["egm"] if fit and fit.met else [])):
        try:
            new, facts = writers[name](job, deployment)
        except UnsupportedError as error:
            outputs.append(Output(format=name, written=False, remark=_reasons(error.refusals)))
        else:
            files |= new
            outputs.append(Output(format=name, written=True, files=_summarized(new), **facts))
    return files, outputs


def _reasons(refusals: Sequence[Refusal]) -> str:
    """A sentence for each of the first reasons, with the layers that share it."""
    layers = defaultdict(list)
    for each in refusals:
        layers[each.explanation].append(f"{each.layer} ({each.operator})")
    sentences = [f"{words.series(dict.fromkeys(names), most=2)}: {reason}." for reason, names in layers.items()]
    others = len(sentences) - _MOST_REASONS
    return " ".join(sentences if others < 2 else [*sentences[:_MOST_REASONS], f"There are {others} more reasons."])


def _summarized(files: Files) -> tuple[str, ...]:
    """A package is named by its folder."""
    return tuple(dict.fromkeys("/".join(path.split("/")[:2]) + "/" * (path.count("/") > 1) for path in files))


def _source_files(folder: str, program: Program) -> Files:
    return {f"{folder}/{path}": content for path, content in c_files(program).items()}


def _costs(deployment: Deployment) -> dict:
    return {key: getattr(deployment.measurement, key) for key in ("flash_bytes", "ram_bytes", "cycles")}


def _float_operators(deployment: Deployment) -> str:
    graph = deployment.model.graph
    computing = (n for n in graph.nodes if not n.op.aliases_input and not isinstance(n.op, Conversion | Encode))
    floats = dict.fromkeys(
        node.name for node in computing if not node.is_quantized and node.op.scaling is not Scaling.SAME
    )
    return f" In float: {', '.join(floats)}." if floats and graph.is_quantized else ""


def _c(job: Job, deployment: Deployment) -> Written:
    remark = "Linked, emulated, and compared with the reference at every layer."
    return _source_files("c", deployment.program), {"remark": remark, **_costs(deployment)}


def _m2cgen(given: Given, job: Job, deployment: Deployment) -> Written:
    if not job.options.is_m2cgen_only:
        unquantized = deployment.compressed.unquantized
        deployment = Deployment.of(job, given, Compressed(unquantized, unquantized, "none"), m2cgen=True)
    costs = _costs(deployment)
    remark = "Emulated and checked: {flash_bytes:,} B of flash, {ram_bytes:,} B of RAM, {cycles:,} cycles."
    return _source_files("m2cgen", deployment.program), {"remark": remark.format(**costs), **costs}


def _tflite(job: Job, deployment: Deployment) -> Written:
    files = tflite.write(deployment.model, job.name)
    tflite.check(files, deployment.model, deployment.probes)
    content = files[f"{job.name}.tflite"]
    assert isinstance(content, bytes)
    graph = deployment.model.graph
    arena_bytes, missing = tflite.arena_bytes(content), tflite.missing_on_arduino(graph)
    on_arduino = f"lack its {words.series(missing)}: it needs a later release" if missing else "have all its operators"
    if not missing and any(node.is_int16 for node in graph.nodes):
        on_arduino += ", but not every operator in int16"
    remark = (
        f"Run in {' and '.join(tflite.judges(graph))}. The file is {len(content):,} B, and needs an "
        f"arena of {arena_bytes:,} B with CMSIS-NN (calculated). Arduino's TFLite Micro libraries {on_arduino}."
        f"{_float_operators(deployment)}"
    )
    return files, {"remark": remark, "flash_bytes": len(content), "ram_bytes": arena_bytes, "estimated": True}


def _onnx(job: Job, deployment: Deployment) -> Written:
    files = onnx.write(deployment.model, job.name)
    onnx.check(files, deployment.model, deployment.probes)
    return files, {"remark": f"Checked, and run in ONNX Runtime.{_float_operators(deployment)}"}


def _package(module: str, job: Job, deployment: Deployment) -> Written:
    write, facts = import_module(f"edgegait.firmware.{module}").write, (deployment.measurement, deployment.probes)
    files, remark = write(deployment.model, deployment.program, job.board.target, *facts, deployment.invokes)
    return files, {"remark": remark}


def _egm(accuracy: Accuracy | None, job: Job, deployment: Deployment) -> Written:
    fit = deployment.compressed.fit
    assert fit and accuracy
    original = Original(
        metric=accuracy.metric, score=accuracy.source, drift=accuracy.drift, drift_interval=accuracy.drift_interval
    )
    model = replace(deployment.model.with_spec(original=original), notes=(*deployment.model.notes, fit.summary))
    files: Files = {f"{job.name}.egm": native.dump(model, job.options.out)} if job.options.out else {}
    return files, {"remark": "The fitted model. Compile this file to get the same code without searching again."}


_WRITERS: dict[str, Callable[[Job, Deployment], Written]] = {
    "c": _c,
    "tflite": _tflite,
    "onnx": _onnx,
    "arduino": partial(_package, "arduino"),
    "zephyr": partial(_package, "zephyr"),
}
