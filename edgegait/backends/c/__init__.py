"""The C back end: choose kernels, plan memory, prove the plan, and write the text."""

from dataclasses import replace

from edgegait.backends.c import functions, interface, memory_check, state
from edgegait.backends.c.edges import with_copies
from edgegait.backends.c.goals import GOALS, UNLIMITED, Needs, Room
from edgegait.backends.c.kernel import offers
from edgegait.backends.c.ordering import freeing_early
from edgegait.backends.c.planning import Plan, Planner
from edgegait.backends.c.program import Program
from edgegait.backends.c.streaming import calls as streaming
from edgegait.backends.c.streaming.hop import Hop
from edgegait.backends.c.streaming.reuse import hop_graph
from edgegait.backends.c.unit import Unit
from edgegait.errors import Refusal, UnsupportedError
from edgegait.ir import Graph
from edgegait.model import Model


def refusals(graph: Graph) -> list[Refusal]:
    return [
        Refusal(node.name, node.op.title, f"there is no C kernel for it in {node.inputs[0].dtype}")
        for node in graph.nodes
        if not node.op.aliases_input and not any(offers((node,)))
    ]


def _planner(graph: Graph, optimize: str, room: Room) -> Planner:
    if problems := refusals(graph):
        raise UnsupportedError(*problems)
    return Planner(with_copies(freeing_early(graph)), GOALS[optimize], room.wait_states, room.core)


def _plan(graph: Graph, optimize: str, room: Room) -> Plan:
    return _planner(graph, optimize, room).best(room.limits)


def estimate(graph: Graph, optimize: str = "speed", room: Room = UNLIMITED) -> Needs:
    """By the cost model, without writing any code."""
    return _plan(graph, optimize, room).needs


def quick_estimate(graph: Graph, optimize: str = "speed", room: Room = UNLIMITED) -> Needs:
    """Without the search for less RAM, which is most of planning. If this keeps the limits, so does `estimate`."""
    return _planner(graph, optimize, room).with_ample_ram().needs


def generate(model: Model, name: str, optimize: str = "speed", room: Room = UNLIMITED) -> Program:
    """Its NAME_push calls NAME_predict. `Program.with_hop` gives a quicker one."""
    plan = _plan(model.graph, optimize, room)
    unit = Unit(name, plan.cycles_per_byte, room.core, room.wait_states)
    memory_check.check(plan.steps, plan.layout)
    steps = [functions.write_step(unit, schedule, plan.layout, number) for number, schedule in enumerate(plan.steps)]
    fields = state.fields(plan.graph, plan.layout.storage, plan.steps)
    owners, inner = plan.layout.storage.owner, {tensor for step in plan.steps for tensor in step.row_buffers}
    offsets = {t: plan.layout.offsets[o] for t, o in owners.items() if o in plan.layout.offsets and o not in inner}
    memories = plan.layout.arena_bytes, plan.layout.buffers, offsets, state.feedback_offsets(plan.graph, fields)

    def finish(own: Unit, hop: Hop | None) -> Program:
        own.layer = "state"
        header, source = interface.write(
            own, replace(model, graph=plan.graph), steps, plan.layout, offsets, fields, hop
        )
        facts = model.signature, plan.needs, streaming.describe(model, hop)
        return Program(name, header, source, tuple(steps), *memories, *facts, room.core, with_hop)

    def with_hop(keeps_rows: bool) -> Program:
        own, windowing = unit.copy(), model.signature.windowing
        assert windowing
        if keeps_rows and (graph := hop_graph(model.graph, windowing)):
            return finish(own, Hop.keeping_rows(own, _plan(graph, optimize, room), windowing, plan, steps))
        return finish(own, Hop.of_whole_window(model, plan, steps))

    return finish(unit.copy(), None)
