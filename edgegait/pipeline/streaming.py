"""Giving a deployed model the code that reuses work between windows, and measuring its hop."""

from dataclasses import replace

from edgegait.backends.c.program import Program
from edgegait.backends.c.streaming.reuse import cheaper_hop, is_worth_reusing
from edgegait.device.streaming import StreamCost, measure_stream
from edgegait.pipeline.deployment import Deployment
from edgegait.pipeline.formats import has_c
from edgegait.pipeline.job import Job
from edgegait.report.record import Streaming


def streamed(job: Job, deployment: Deployment) -> Deployment:
    """NAME_push keeps neither rows nor converted samples where that would break a limit which NAME_predict keeps."""
    model, plain = deployment.model, deployment.program
    if not (model.signature.windowing and has_c(job.options) and deployment.optimize and plain.with_hop):
        return deployment
    for keeps_rows in (True, False) if is_worth_reusing(model.graph, model.signature.windowing) else (False,):
        streaming = _measured(job, deployment, plain.with_hop(keeps_rows))
        if not (exceeded := _exceeded(job, streaming) - _exceeded(job, deployment)):
            return streaming
        if keeps_rows:
            note = f"{job.name}_push computes whole windows: reusing work needs more {' and '.join(sorted(exceeded))}."
            compressed = replace(deployment.compressed, notes=(*deployment.compressed.notes, note))
            deployment = replace(deployment, compressed=compressed)
    return _measured(job, deployment, plain)


def _measured(job: Job, deployment: Deployment, program: Program) -> Deployment:
    whole = deployment.measurement
    cost = measure_stream(program, deployment.probes, whole, job.options.cc, job.board.target.cache)
    return replace(deployment, program=program, measurement=replace(whole, arena_bytes=cost.arena_bytes), hop=cost)


def _exceeded(job: Job, deployment: Deployment) -> set[str]:
    """The caller's floats count against the board, but not against the budgets."""
    whole, hop = deployment.measurement, deployment.hop
    flash_bytes, ram_bytes, buffer_bytes = whole.flash_bytes, whole.ram_bytes, deployment.buffer_bytes
    if hop:
        flash_bytes = max(flash_bytes, hop.flash_bytes)
        ram_bytes = max(ram_bytes, hop.arena_bytes + hop.stack_bytes + hop.kept_bytes)
        buffer_bytes = max(whole.ram_bytes + buffer_bytes, hop.ram_bytes) - ram_bytes
    limits = job.board.limits(job.options, buffer_bytes)
    over = {"flash": flash_bytes > limits.flash_bytes, "RAM": ram_bytes > limits.ram_bytes}
    return {name for name, is_over in over.items() if is_over}


def record(job: Job, deployment: Deployment, hop: StreamCost) -> Streaming:
    target, model = job.board.target, deployment.model
    assert model.signature.windowing
    latency_ms = target.latency_ms(hop)
    return Streaming(
        latency_ms=round(latency_ms, 6),
        energy_uj=target.active_power_mw and round(target.active_power_mw * latency_ms, 4),
        flash_bytes=hop.flash_bytes,
        ram_bytes=hop.ram_bytes,
        stream_bytes=hop.stream_bytes,
        kept_bytes=hop.kept_bytes,
        cheaper_hop=cheaper_hop(model.graph, model.signature.windowing),
    )
