"""The C function of a step."""

import re
from collections import Counter
from itertools import groupby

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.calls import Call, Schedule
from edgegait.backends.c.kernel import Kernel, inputs_of
from edgegait.backends.c.memory import Layout
from edgegait.backends.c.program import Step
from edgegait.backends.c.storage import kernel_field
from edgegait.backends.c.unit import BOTH, TUNED, WITH_FPU, Unit
from edgegait.ir import Node
from edgegait.ops.delay import DelayLine

_Arguments = tuple[tuple[str, int], ...]  # Each is a pointer expression and a number of bytes to add to it.


def method(step: Schedule) -> str:
    methods = "; ".join(dict.fromkeys(call.kernel.method for call in step.calls if call.nodes))
    strips = sum(call.write.tensor is step.output for call in step.calls)
    return methods if strips == 1 else f"{methods}; in {strips} strips"


def _describe(nodes: tuple[Node, ...], how: str) -> str:
    layers = ", ".join(f"{node.name} ({node.op.title})" for node in nodes)
    shapes = (
        f"{', '.join(str(list(t.shape)) for t in dict.fromkeys(inputs_of(nodes)))} -> {list(nodes[-1].output.shape)}"
    )
    return f"/* {text.comment(layers)}: {shapes}. */\n/* {text.comment(how)}. */" if nodes else ""


def _writes(call: Call) -> bool:
    """A delay line's output is a part of its state."""
    return not any(isinstance(node.op, DelayLine) for node in call.nodes)


def write_kernel(unit: Unit, call: Call, purpose: str, calls: int) -> str:
    kernel, bodies = call.kernel, {}
    parameters = [f"const {text.c_type(span.tensor.dtype)} *x{index}" for index, span in enumerate(call.reads)]
    parameters += [f"{text.c_type(call.write.tensor.dtype)} *y"] if _writes(call) else []
    parameters += ["int8_t *scratch"] if kernel.scratch_bytes else []
    parameters += [f"{text.c_type(each.dtype)} *s{number}" for number, each in enumerate(kernel.state)]
    unit.calls = calls
    tuned = WITH_FPU if kernel.needs_fpu else TUNED
    versions = {BOTH: kernel.portable}
    if kernel.tuned:
        versions = {tuned: kernel.tuned, BOTH - tuned: kernel.portable}
    for unit.builds, code in versions.items():
        body = code(unit)
        is_unused = kernel.scratch_bytes and not re.search(r"\bscratch\b", body)
        bodies[unit.builds] = f"(void)scratch;\n{body}" if is_unused else body
    unit.builds = BOTH
    about = (
        _describe(call.nodes, kernel.method)
        if call.nodes
        else "/* Moves rows that are still needed to the start of their buffer. */"
    )
    return unit.function(
        purpose, lambda name: f"{about}\nstatic {unit.name}_NOINLINE void {name}({', '.join(parameters)})", bodies
    )


def _arguments(call: Call, step: Schedule, layout: Layout) -> _Arguments:
    arguments = []
    for span in (*call.reads, call.write) if _writes(call) else call.reads:
        (pointer, offset), c_type = layout.place(span), text.c_type(span.tensor.dtype)
        if pointer != "memory":
            arguments.append((f"{pointer} + {{}}", offset // np.dtype(span.tensor.dtype).itemsize))
        else:
            arguments.append(("memory + {}" if c_type == "int8_t" else f"({c_type} *)(void *)(memory + {{}})", offset))
    if call.kernel.scratch_bytes:
        arguments.append(("memory + {}", layout.offsets.get(step, 0)))
    for number in range(len(call.kernel.state)):
        arguments.append((f"state->{kernel_field(layout.storage.position[step.nodes[0]], number)} + {{}}", 0))
    return tuple(arguments)


def _statement(function: str, arguments: _Arguments, strides: tuple[int, ...] = ()) -> str:
    strides = strides or (0,) * len(arguments)
    values = (
        form.format(f"{start} + strip * {s}" if s else start)
        for (form, start), s in zip(arguments, strides, strict=True)
    )
    return f"{function}({', '.join(value.removesuffix(' + 0') for value in values)});"


def _rolled(rounds: list[list[tuple[str, _Arguments]]]) -> list[str]:
    """Statements for rounds of calls. Rounds that differ only by steady strides become a loop."""

    def strides(index: int) -> list[tuple[int, ...]] | None:
        this, following = rounds[index], rounds[index + 1] if index + 1 < len(rounds) else []
        if [name for name, _ in this] != [name for name, _ in following]:
            return None
        pairs = zip(this, following, strict=True)
        return [tuple(b - a for (_, a), (_, b) in zip(old, new, strict=True)) for (_, old), (_, new) in pairs]

    lines, start = [], 0
    while start < len(rounds):
        steady, indices = next(groupby(range(start, len(rounds)), strides))
        count = len(list(indices)) + 1 if steady else 1
        if steady and count > 2:
            body = [_statement(*call, each) for call, each in zip(rounds[start], steady, strict=True)]
            lines += [f"for (int strip = 0; strip < {count}; strip++) {{", *body, "}"]
        else:
            count = 1
            lines += [_statement(*call) for call in rounds[start]]
        start += count
    return lines


def call_of(function: str, step: Schedule, layout: Layout) -> str:
    """The statement that runs a step of one call."""
    return _statement(function, _arguments(step.calls[0], step, layout))


def write_step(unit: Unit, step: Schedule, layout: Layout, number: int, state_type: str = "state") -> Step:
    known = len(unit.definitions)
    function, statement = _step_function(unit, step, layout, number, state_type)
    new = tuple(each.name for each in list(unit.definitions.values())[known:] if each.name != function)
    return Step(function, statement, step.nodes, method(step), new, step.cycles)


def _step_function(unit: Unit, step: Schedule, layout: Layout, number: int, state_type: str) -> tuple[str, str]:
    """Define a step's function. Returns its name and the statement that calls it."""

    def label(nodes: tuple[Node, ...]) -> str:
        return f"{number}_{re.sub(r'[^a-z0-9]+', '_', nodes[0].op.title.lower())}" if nodes else f"{number}_keep"

    unit.layer = label(step.nodes)
    if len(step.calls) == 1:
        name = write_kernel(unit, step.calls[0], unit.layer, 1)
        return name, call_of(name, step, layout)

    strips = Counter(call.write.tensor for call in step.calls if call.nodes)
    names: dict[Kernel, str] = {}
    rounds: list[list[tuple[str, _Arguments]]] = [[]]
    for call in step.calls:
        if call.kernel not in names:
            unit.layer = label(call.nodes)
            names[call.kernel] = write_kernel(unit, call, f"{unit.layer}_strip", strips[call.write.tensor])
        rounds[-1].append((names[call.kernel], _arguments(call, step, layout)))
        if call.write.tensor is step.output:
            rounds.append([])
    declarations = {"memory": "int8_t *memory", "state": f"{unit.name}_{state_type} *state"}
    declarations |= {pointer: f"const float *{pointer}" for pointer in layout.storage.inputs}
    declarations |= {pointer: f"float *{pointer}" for pointer in layout.storage.outputs}
    body = "\n".join(_rolled(rounds[:-1]))
    used = [pointer for pointer in declarations if re.search(rf"\b{pointer}\b", body)]
    about, parameters = _describe(step.nodes, method(step)), ", ".join(declarations[pointer] for pointer in used)
    name = unit.function(
        label(step.nodes), lambda n: f"{about}\nstatic {unit.name}_NOINLINE void {n}({parameters})", {BOTH: body}
    )
    return name, f"{name}({', '.join(used)});"
