"""The conversion of a model's input to integers, as it applies to one sample that has just arrived."""

from dataclasses import dataclass, replace

import numpy as np

from edgegait.backends.c import functions
from edgegait.backends.c.calls import Schedule
from edgegait.backends.c.kernel import candidates
from edgegait.backends.c.kernels.movement import Copy
from edgegait.backends.c.planning import Plan
from edgegait.backends.c.unit import Unit
from edgegait.ir import Graph, Node, Tensor, constant
from edgegait.ops.conversion import Cast, Encode, Quantize
from edgegait.ops.movement import Reshape, Transpose
from edgegait.spec import Windowing


@dataclass(frozen=True)
class Conversion:
    """Stands in for the first steps of a plan."""

    node: Node  # For one sample.
    replaced_steps: int
    offset: int  # In the arena, of the integers that those steps would write.
    is_time_first: bool  # Of those integers.

    @property
    def int8_coefficients(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The gains and offsets of the usual conversion."""
        op = self.node.op
        return op.coefficients(self.node) if isinstance(op, Encode) and self.node.output.dtype == "int8" else None

    def write(self, unit: Unit, calls: int) -> str:
        """The name of a function (sample, integers) that is called this often in a hop."""
        kernels = (each for each in candidates((self.node,), unit.core) if each.takes_unaligned)
        kernel = min(kernels, key=lambda each: calls * each.cycles + unit.cycles_per_byte * each.flash_bytes)
        return functions.write_kernel(unit, Schedule.single((self.node,), kernel).calls[0], "stream_convert", calls)


def conversion_of(plan: Plan, windowing: Windowing) -> Conversion | None:
    """None unless the plan starts by converting its input, and a sample's integers do not depend on its place."""
    if not (nodes := _converting_nodes(plan.graph)):
        return None
    *moves, last = nodes
    first_steps = [step for step in plan.steps if set(step.nodes) <= set(nodes)]
    is_apart = first_steps == plan.steps[: len(first_steps)] and any(last in step.nodes for step in first_steps)
    if not is_apart or last.output not in plan.layout.offsets:
        return None

    channels = len(windowing.channels)
    arrivals = np.arange(last.output.size).reshape(1, -1, channels)  # Each value, numbered as it comes.
    order = windowing.as_inputs(arrivals).reshape(1, *plan.graph.input.shape)
    for node in moves:
        order = node.op.forward(order)
    is_time_first = np.array_equal(order.ravel(), arrivals.ravel())
    if not is_time_first and not np.array_equal(order.ravel(), arrivals.mT.ravel()):
        return None

    inputs = [Tensor("sample", (channels,))]
    for tensor in last.inputs[1:]:
        values = np.broadcast_to(tensor.values, order.shape).ravel()[order.ravel().argsort()].reshape(-1, channels)
        if np.any(values != values[0]):
            return None
        inputs.append(constant(tensor.name, values[0]))
    node = replace(last, inputs=tuple(inputs), output=replace(last.output, shape=(channels,)))
    return Conversion(node, len(first_steps), plan.layout.offsets[last.output], is_time_first)


def _converting_nodes(graph: Graph) -> list[Node]:
    """Those that rearrange the input, and then the one that converts it, if nothing else reads its floats."""
    nodes, tensor = [], graph.input
    while len(readers := graph.consumers[tensor]) == 1 and tensor not in graph.results:
        nodes.append(readers[0])
        if not isinstance(readers[0].op, Copy | Reshape | Transpose):
            return nodes if isinstance(readers[0].op, Encode | Quantize | Cast) else []
        tensor = readers[0].output
    return []
