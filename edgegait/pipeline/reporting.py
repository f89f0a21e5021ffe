"""Filling in the report from what the stages found."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import metadata

from edgegait import __version__
from edgegait.backends import support
from edgegait.errors import Refusal
from edgegait.model import Model
from edgegait.pipeline.costs import of_c, of_exports
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.formats import has_c
from edgegait.pipeline.job import Given, Job
from edgegait.report import layers, markdown, page, verdict, words
from edgegait.report.advice import advise
from edgegait.report.record import Accuracy, Memory, ModelInfo, Output, Report, Support, TargetInfo

_PACKAGES = {
    "PyTorch": ("torch", "onnx"),
    "ONNX": ("onnx", "onnxruntime"),
    "TFLite": ("ai-edge-litert",),
    "scikit-learn": ("scikit-learn",),
    "tflite": ("ai-edge-litert",),
    "onnx": ("onnx", "onnxruntime"),
    "m2cgen": ("m2cgen",),
}


def renderings(report: Report) -> dict[str, str]:
    return {"report.md": markdown.render(report), "report.html": page.render(report), "report.json": report.to_json()}


def _heading(job: Job, given: Given | None, deployment: Deployment | None = None) -> dict:
    """What every report has, whether or not the model compiled."""
    target, model = job.board.target, deployment.model if deployment else given and given.model
    info: dict = {"name": job.name, "file": job.path and words.plain(job.path.name)}
    if model and given:
        graph, signature = model.graph, model.signature
        info |= {"origin": given.model.origin, "task": model.spec.task, "windowing": model.spec.windowing}
        info |= {"input_shape": graph.inputs[0].shape, "output_shape": graph.outputs[0].shape, "macs": graph.macs}
        info |= {"inputs": layers.ports(signature.inputs), "outputs": layers.ports(signature.outputs)}
    if deployment:
        info["quantization"] = deployment.compressed.quantization
    if deployment and has_c(job.options):
        info |= {
            "optimize": deployment.optimize,
            "build": deployment.program.build_hash,
            "entry": f"{job.name}_{'invoke' if deployment.invokes else 'predict'}",
        }
    uses = (info.get("origin"), *(job.options.format or ("tflite", "onnx")))
    packages = dict.fromkeys(["unicorn", *(package for use in uses for package in _PACKAGES.get(str(use), ()))])
    tools = {"edgegait": __version__, "compiler": job.board.compiler, "flags": job.board.flags}
    return {
        "model": ModelInfo.model_validate(info),
        "target": TargetInfo.model_validate(dict(target) | {"title": target.title or target.name}),
        "labels": model.spec.labels if model else (),
        "tools": tools | {package: metadata.version(package) for package in packages},
    }


def unsupported(job: Job, given: Given | None, refusals: Sequence[Refusal]) -> Report:
    rows = dict.fromkeys((refusal.layer, refusal.operator, refusal.explanation) for refusal in refusals)
    named = words.series(dict.fromkeys(f"{layer} ({operator})" for layer, operator, _ in rows), most=3)
    why = str(refusals[0]) if len(rows) == 1 else f"it has unsupported layers: {named}"
    # A model that was imported is refused by the code generator, and not by every format.
    formats = (["m2cgen"] if job.options.is_m2cgen_only else ["c"]) if given else list(support.FORMATS)
    return Report(
        verdict="unsupported",
        reason=f"{job.name} cannot be compiled: {why}.",
        support=tuple(
            Support(layer=layer, operator=operator, refusals=dict.fromkeys(formats, reason))
            for layer, operator, reason in rows
        ),
        **_heading(job, given),
    )


def far_too_big(job: Job, given: Given, least_ram_bytes: int) -> Report:
    board, free_bytes = job.board.target, max(job.board.memory("ram").available_bytes, 0)
    need = f"at least {least_ram_bytes:,} B of RAM where {free_bytes:,} B are free"
    return Report(
        verdict="too_big",
        reason=f"{job.name} does not fit the {board.title or board.name}: it needs {need}.",
        notes=(
            "It was not compiled, since one tensor alone is that large. Make the input or the first layers smaller. "
            "To get its exact costs and its files anyway, name a --format.",
        ),
        **_heading(job, given),
    )


def complete(
    job: Job, given: Given, deployment: Deployment, outputs: Sequence[Output], accuracy: Accuracy | None
) -> Report:
    options, model, compressed = job.options, deployment.model, deployment.compressed
    costs = of_c(job, deployment) if has_c(options) else of_exports(job, outputs)
    used = {"flash": "flash_bytes", "ram": "ram_bytes", "latency": "latency_ms"}
    tried = accuracy.attempts if accuracy else None
    budgets = verdict.budgets(
        **{name: (costs[key], getattr(options, f"max_{name}")) for name, key in used.items() if key in costs},
        drift=(max(each.drift for each in (accuracy, *accuracy.outputs)) if accuracy else 0, options.max_drift),
        far=(tried.far.share if tried else 0, options.max_far),
        frr=(tried.frr.share if tried else 0, options.max_frr),
    )
    board_notes = _board_notes(job, deployment, costs["flash"], costs["ram"]) if costs else ()
    missing = ["The training data has moved or changed, so accuracy was not measured."] if given.missing_data else []
    report = Report(
        verdict="fits",
        reason="",
        accuracy=accuracy,
        budgets=budgets,
        sizing_only=compressed.is_sizing_only,
        repairs=compressed.repairs,
        selection=compressed.selection,
        fit=compressed.fit,
        support=tuple(Support(**asdict(row)) for row in support.table(model.graph)),
        outputs=tuple(outputs),
        notes=tuple(
            dict.fromkeys([*model.notes, *missing, *compressed.notes, *_walking_notes(model, outputs), *board_notes])
        ),
        **costs,
        **_heading(job, given, deployment),
    )
    report = verdict.judged(report, required_formats=options.format)
    room = job.board.room(job.options, deployment.buffer_bytes)
    return report.model_copy(update={"advice": advise(report, model, room) if costs else ()})


def _walking_notes(model: Model, outputs: Sequence[Output]) -> Iterator[str]:
    if model.signature.is_guarded and any(output.written and output.format in ("tflite", "onnx") for output in outputs):
        yield (
            "TFLite and ONNX files give only the score. They cannot hold the test for walking that the C applies and "
            "that FAR and FRR include, so by themselves they may accept a board that lies still or is shaken."
        )


def _board_notes(job: Job, deployment: Deployment, flash: Memory, ram: Memory) -> Iterator[str]:
    if deployment.invokes and has_c(job.options):
        size_bytes = deployment.model.signature.float_bytes
        yield f"Costs are those of {job.name}_invoke. {job.name}_predict also needs {size_bytes:,} B of your floats."
    for part in job.board.left_out if min(flash.left_bytes, ram.left_bytes) >= 0 else ():
        outcome = "still fits" if part.flash <= flash.left_bytes and part.ram <= ram.left_bytes else "does not fit"
        yield f"Not counted: {part.name}. With it (--include {part.option}) the model {outcome}."
    if not (job.options.firmware or job.options.reserve_flash or job.options.reserve_ram):
        yield from job.board.target.notes
