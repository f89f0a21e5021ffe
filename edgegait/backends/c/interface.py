"""The header, and the public functions that it declares."""

from typing import Any

from edgegait.backends.c import gait, text
from edgegait.backends.c.identity import model_hash
from edgegait.backends.c.memory import Layout
from edgegait.backends.c.program import Step, port_suffix
from edgegait.backends.c.state import Field
from edgegait.backends.c.streaming import calls as streaming
from edgegait.backends.c.streaming.hop import Hop
from edgegait.backends.c.unit import Unit
from edgegait.ir import Graph, Tensor
from edgegait.model import Model
from edgegait.signature import Entry


def steps_of(entry: Entry, graph: Graph, steps: list[Step]) -> list[Step]:
    """Those that an entry point runs. Each call updates the state too."""
    updates = [each.next for each in graph.feedback]
    nodes = graph.needed_for([*entry.writes, *updates]) - graph.needed_for(entry.reads)
    return [step for step in steps if step.nodes[-1] in nodes]


def write(
    unit: Unit,
    model: Model,
    steps: list[Step],
    layout: Layout,
    offsets: dict[Tensor, int],
    state: list[Field],
    hop: Hop | None,
) -> tuple[str, str]:
    """The header and the source. The model's graph is the one that was planned."""
    graph, signature, storage = model.graph, model.signature, layout.storage
    invoke = signature.entries.get("invoke")
    inside = steps_of(invoke, graph, steps) if invoke else []
    entering = graph.needed_for(invoke.reads) if invoke else set(graph.nodes)
    memories = ["arena", "state"] if signature.has_state else ["arena"]
    parameters = [f"{unit.name}_{each} *{each}" for each in memories]
    ports = [*(f"const float *{each}" for each in storage.inputs), *(f"float *{each}" for each in storage.outputs)]
    context: dict[str, Any] = {
        "headings": {
            "invoke": f"void {unit.name}_invoke({', '.join(parameters)})",
            "predict": f"int {unit.name}_predict({', '.join(parameters + ports)})",
            "profile": f"void {unit.name}_profile({', '.join(parameters + ports)}, void (*mark)(void))",
        },
        "name": unit.name,
        "spec": model.spec,
        "signature": signature,
        "sides": {"input": signature.inputs, "output": signature.outputs},
        "suffix": port_suffix,
        "memories": memories,
        "inputs": storage.inputs,
        "outputs": storage.outputs,
        "unread": [storage.callers[tensor] for tensor in graph.inputs if tensor not in storage.last_read],
        "before": [step.statement for step in steps if step.nodes[-1] in entering],
        "inside": [step.statement for step in inside],
        "after": [step.statement for step in steps if step.nodes[-1] not in entering and step not in inside],
        "offsets": offsets,
        "arena_bytes": max(layout.arena_bytes, hop.arena_bytes if hop else 0),
        "hash": model_hash(model),
        "state": state,
        "guard": signature.is_guarded and gait.guard(unit, model),
    }
    public = [unit.render("state.init", **context)] if signature.has_state else []
    if invoke:
        public += [
            unit.render(f"file.{side}", port=port, **context)
            for side, each in context["sides"].items()
            for port in each
        ]
        public.append(unit.render("file.invoke", **context))
    public.append(unit.render("file.predict", **context))
    public.append(unit.render("profile.function", steps=steps, **context))
    declarations = []
    if signature.windowing:
        declaration, functions = streaming.write(unit, model, hop, context)
        declarations.append(declaration)
        public += functions
    if embed := signature.entries.get("embed"):
        declaration, functions = gait.enrolment(unit, model, steps_of(embed, graph, steps), offsets)
        declarations.append(declaration)
        public += functions
    if decision := signature.domain.decision:
        declaration, function = gait.deciding(unit, model, decision)
        declarations.append(declaration)
        public.append(function)
    parts = [unit.render("file.preamble", **context).strip(), unit.source(), *map(text.indent, public)]
    header = unit.render("file.header", declarations=declarations, **context)
    return header.lstrip(), "\n\n".join(parts) + "\n"
