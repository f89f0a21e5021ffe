"""The steps that NAME_push runs at a hop."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from edgegait.backends.c import functions, memory_check, state
from edgegait.backends.c.calls import Schedule
from edgegait.backends.c.planning import Plan
from edgegait.backends.c.program import Step
from edgegait.backends.c.streaming.arrival import Conversion, conversion_of
from edgegait.backends.c.streaming.reuse import keeping_nodes
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.model import Model
from edgegait.spec import Windowing

_LARGEST_WINDOW_BYTES = 8192  # That a stream holds for its caller's sake alone.


def offers_window(model: Model) -> bool:
    """Whether the stream holds a window of floats even where its steps read none."""
    is_small = model.graph.input.size_bytes <= _LARGEST_WINDOW_BYTES
    return bool(model.spec.domain) or (is_small and not model.graph.has_state)


@dataclass(frozen=True)
class Hop:
    steps: list[Step]
    arena_bytes: int
    conversion: Conversion | None  # Without one, the steps read floats.
    kept_rows: list[state.Field] = field(default_factory=list)
    keeping: set[Node] = field(default_factory=set)  # The nodes that lead to those rows.

    @classmethod
    def of_whole_window(cls, model: Model, plan: Plan, steps: list[Step]) -> Hop | None:
        """NAME_predict's own steps, after its conversion. None where calling NAME_predict does as well."""
        windowing = model.signature.windowing
        assert windowing
        has_gain = windowing.hop_samples < windowing.window_samples or not offers_window(model)
        if not (has_gain and (conversion := conversion_of(plan, windowing))):
            return None
        return cls(steps[conversion.replaced_steps :], plan.layout.arena_bytes, conversion)

    @classmethod
    def keeping_rows(cls, unit: Unit, plan: Plan, windowing: Windowing, whole: Plan, whole_steps: list[Step]) -> Hop:
        """From the plan of a hop's graph. A step that NAME_predict has too is not written again."""
        memory_check.check(plan.steps, plan.layout)
        unit.cycles_per_byte, conversion = plan.cycles_per_byte, conversion_of(plan, windowing)
        written = {_work(each): step for each, step in zip(whole.steps, whole_steps, strict=True)}
        steps: list[Step] = []
        for schedule in plan.steps[conversion.replaced_steps if conversion else 0 :]:
            if twin := written.pop(_work(schedule), None):
                statement = functions.call_of(twin.function, schedule, plan.layout)
                steps.append(replace(twin, statement=statement, nodes=schedule.nodes))
            else:
                number = len(whole_steps) + len(steps)
                steps.append(functions.write_step(unit, schedule, plan.layout, number, "kept_rows"))
        fields = state.fields(plan.graph, plan.layout.storage, plan.steps)
        return cls(steps, plan.layout.arena_bytes, conversion, fields, keeping_nodes(plan.graph))


def _work(step: Schedule) -> Hashable:
    """Equal for steps that one function can run. That of several calls has its places in the arena built in."""
    if len(step.calls) > 1:
        return step
    kernel, tensors = step.calls[0].kernel, [t for node in step.nodes for t in (*node.inputs, node.output)]
    forms = [t if t.is_constant else (t.shape, t.dtype, t.quant, tensors.index(t)) for t in tensors]
    return *(id(node.op) for node in step.nodes), *forms, kernel.method, kernel.scratch_bytes, kernel.overlap
