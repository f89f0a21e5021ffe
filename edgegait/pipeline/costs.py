"""The report's fields on memory and time."""

from collections.abc import Sequence

from edgegait.domains import channels as imu
from edgegait.pipeline import streaming
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.job import Job
from edgegait.report import layers
from edgegait.report.record import Memory, Output, Part, Timing

_INTERPRETER = "TFLite Micro itself"
_INTERPRETER_FLASH_BYTES, _INTERPRETER_RAM_BYTES = 70_000, 3_000
_INTERPRETER_SOURCE = "The most that builds of six int8 models with CMSIS-NN took beside the file and its arena"


def of_c(job: Job, deployment: Deployment) -> dict:
    measured, hop = deployment.measurement, deployment.hop
    flash, ram = _memories(job, deployment)
    return {
        "flash_bytes": measured.flash_bytes,
        "ram_bytes": measured.ram_bytes,
        "state_bytes": hop.kept_bytes if hop else measured.state_bytes,
        "hop_cycles": hop and hop.cycles,
        "streaming": hop and streaming.record(job, deployment, hop),
        "cycles": measured.cycles,
        "latency_ms": round(deployment.latency_ms, 6),
        "flash": flash,
        "ram": ram,
        "timing": _timing(job, deployment),
        "layers": layers.layers(deployment.program, measured, deployment.compressed.layer_errors),
        "arena": layers.arena(deployment.program, measured),
        "edges": layers.edges(deployment.model.signature),
    }


def of_exports(job: Job, outputs: Sequence[Output]) -> dict:
    """Those of the TFLite file. An ONNX file has none, since no runtime on the board reads it."""
    file = next((output for output in outputs if output.format == "tflite" and output.written), None)
    if not file:
        return {}
    assert file.flash_bytes and file.ram_bytes
    code = Part(
        name=_INTERPRETER, kind="code", size_bytes=_INTERPRETER_FLASH_BYTES, estimated=True, source=_INTERPRETER_SOURCE
    )
    stack = code.model_copy(update={"kind": "stack", "size_bytes": _INTERPRETER_RAM_BYTES})
    weights = Part(name="TFLite file", kind="weights", size_bytes=file.flash_bytes)
    arena = Part(name="TFLite Micro's arena", kind="arena", size_bytes=file.ram_bytes, estimated=file.estimated)
    return {
        "flash_bytes": file.flash_bytes,
        "ram_bytes": file.ram_bytes,
        "flash": job.board.memory("flash", weights, code),
        "ram": job.board.memory("ram", arena, stack),
    }


def _memories(job: Job, deployment: Deployment) -> tuple[Memory, Memory]:
    measured = deployment.measurement
    flash = [
        Part(name="Weights and tables", kind="weights", size_bytes=measured.flash_bytes - measured.code_bytes),
        Part(name="Code", kind="code", size_bytes=measured.code_bytes),
    ]
    ram = [
        Part(name="Arena", kind="arena", size_bytes=measured.arena_bytes),
        Part(name="Stack", kind="stack", size_bytes=measured.stack_bytes),
    ]
    if measured.state_bytes:
        ram.append(Part(name="State", kind="state", size_bytes=measured.state_bytes))
    if deployment.buffer_bytes:
        ram.append(Part(name="Caller's float input and scores", kind="buffers", size_bytes=deployment.buffer_bytes))
    if hop := deployment.hop:
        for parts, size_bytes in (flash, hop.flash_bytes), (ram, hop.ram_bytes):
            if (more_bytes := size_bytes - sum(part.size_bytes for part in parts)) > 0:
                parts.append(Part(name=f"More for {job.name}_push", kind="buffers", size_bytes=more_bytes))
    return job.board.memory("flash", *flash), job.board.memory("ram", *ram)


def _timing(job: Job, deployment: Deployment) -> Timing:
    power_mw, windowing = job.board.target.active_power_mw, deployment.model.spec.windowing
    hop_ms = 1000 * windowing.hop_samples / windowing.rate_hz if windowing else None
    reads_imu = windowing and set(windowing.channels) <= set(imu.CHANNELS)
    sampling = job.board.target.sampling_duty_cycle if reads_imu else None
    busy_ms = job.board.target.latency_ms(deployment.hop) if deployment.hop else deployment.latency_ms
    return Timing(
        flash_reads=deployment.measurement.flash_reads,
        cache_misses=deployment.measurement.cache_misses,
        cycles_estimated=not deployment.measurement.metered,
        energy_uj=round(power_mw * deployment.latency_ms, 4) if power_mw else None,
        duty_cycle=round(busy_ms / hop_ms + (sampling or 0), 8) if hop_ms else None,
        sampling_duty_cycle=sampling,
    )
