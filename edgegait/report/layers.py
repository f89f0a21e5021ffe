"""The per-layer part of the report, from a program and its measurement."""

from collections.abc import Sequence

import numpy as np

from edgegait.backends.c.kernels.movement import Copy
from edgegait.backends.c.program import Program, Step
from edgegait.compress.errors import LayerError
from edgegait.device.measurement import Measurement
from edgegait.ir import Node, Scaling
from edgegait.ops.conversion import Conversion, Encode
from edgegait.ops.movement import Transpose
from edgegait.report.record import WIDE, Buffer, Edges, Layer, PortInfo
from edgegait.signature import Port, Signature


def _computing(step: Step) -> list[Node]:
    return [node for node in step.nodes if not node.op.aliases_input] or list(step.nodes)


def _weight(node: Node) -> tuple[int, bool]:
    """A step is named after the node that does most, and a conversion does least."""
    return node.op.macs(node), not isinstance(node.op, Conversion | Encode)


def _precision(nodes: Sequence[Node]) -> str:
    if all(isinstance(node.op, Conversion | Encode) for node in nodes):
        return f"{nodes[0].inputs[0].dtype} to {nodes[-1].output.dtype}"
    if all(isinstance(node.op, Copy | Transpose) for node in nodes):
        return "no arithmetic"
    types = {tensor.dtype for node in nodes for tensor in (*node.activations, node.output)}
    if any(node.is_quantized and node.op.scaling is Scaling.WIDE for node in nodes):
        return WIDE
    quantized = {tensor.dtype for node in nodes for tensor in (*node.activations, node.output) if tensor.quant}
    return min(quantized) if quantized else "float32" if "float32" in types else min(types)


def layers(program: Program, measurement: Measurement, errors: Sequence[LayerError]) -> tuple[Layer, ...]:
    rows, unused = [], list(errors)
    for cost in measurement.steps:
        nodes, index = _computing(cost.step), program.steps.index(cost.step)
        own = []
        for node in nodes:  # Names need not be unique, but both lists are in running order.
            if found := next((e for e in unused if (e.layer, e.operator) == (node.name, node.op.title)), None):
                own.append(found)
                unused.remove(found)
        live = [buffer for buffer in program.buffers if buffer.first_step <= index <= buffer.last_step]
        rows.append(
            Layer(
                name=max(nodes, key=_weight).name,
                operators=tuple(node.op.title for node in nodes),
                method=cost.step.method,
                output_shape=cost.step.output.shape,
                precision=_precision(nodes),
                macs=sum(node.op.macs(node) for node in nodes),
                cycles=cost.cycles,
                flash_bytes=cost.flash_bytes,
                ram_bytes=_covered_bytes([(buffer.offset, buffer.offset + buffer.size_bytes) for buffer in live]),
                error=own[-1].error if own else None,
                error_cost=max((error.cost for error in own), default=None),
                clipped=max((error.clipped for error in own), default=None),
            )
        )
    return tuple(rows)


def _covered_bytes(spans: list[tuple[int, int]]) -> int:
    """An output may overwrite its input, so buffers can overlap."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def arena(program: Program, measurement: Measurement) -> tuple[Buffer, ...]:
    """The buffers, with their lifetimes counted in the steps that were measured."""
    measured = np.array([program.steps.index(cost.step) for cost in measurement.steps])
    lives = (
        (buffer, int(measured.searchsorted(buffer.first_step)), int(measured.searchsorted(buffer.last_step, "right")))
        for buffer in program.buffers
    )
    return tuple(
        Buffer(name=each.name, offset=each.offset, size_bytes=each.size_bytes, first_layer=first, last_layer=end - 1)
        for each, first, end in lives
        if first < end and each.size_bytes
    )


def edges(signature: Signature) -> Edges | None:
    if "invoke" not in signature.entries:
        return None
    (gains, offsets), output = signature.inputs[0].coefficients, signature.outputs[0].quant
    return Edges(
        input_scales=tuple(1 / gain if gain else 0 for gain in gains),
        input_offsets=tuple(offsets),
        output_scale=output.scale,
        output_zero_point=output.zero_point,
    )


def ports(side: Sequence[Port]) -> tuple[PortInfo, ...]:
    return tuple(
        PortInfo(name=port.name, shape=port.tensor.shape, dtype=port.encoded.dtype if port.conversion else None)
        for port in side
    )
