"""A C file in the making: its tables, helpers and routines, each defined once and before its first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import Any

import jinja2
import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.assembly import Routine, build
from edgegait.cores import CORTEX_M4, Core
from edgegait.domains import imu
from edgegait.ir import Node
from edgegait.ir.fixedpoint import sigmoid_table
from edgegait.templating import TemplateCache

WITH_FPU, WITHOUT_FPU = frozenset({"tuned with FPU"}), frozenset({"tuned without FPU"})
TUNED, PORTABLE = WITH_FPU | WITHOUT_FPU, frozenset({"portable"})
BOTH = TUNED | PORTABLE
_CONDITIONS = {
    TUNED: "{0}_TUNED",
    PORTABLE: "!{0}_TUNED",
    WITH_FPU: "{0}_TUNED && defined(__ARM_FP)",
    BOTH - WITH_FPU: "!({0}_TUNED && defined(__ARM_FP))",
    BOTH - WITHOUT_FPU: "!{0}_TUNED || defined(__ARM_FP)",
}

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgegait.backends.c"),
    bytecode_cache=TemplateCache(__file__),
    undefined=jinja2.StrictUndefined,
    line_statement_prefix="%",
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(literal=text.literal, comment=text.comment, string=text.string, c_type=text.c_type, text=str)
TEMPLATES.globals.update(sigmoid_table=sigmoid_table, imu=imu)


@dataclass
class Definition:
    name: str
    code: str
    needs: list[Definition]
    builds: frozenset[str] = field(default_factory=frozenset)  # A compiler warns of a definition that is not used.

    def use_in(self, builds: frozenset[str]) -> None:
        self.builds |= builds
        for needed in self.needs:
            needed.use_in(builds)


class Unit:
    def __init__(self, name: str, cycles_per_byte: float, core: Core = CORTEX_M4, wait_states: float = 0) -> None:
        self.name, self.core = name, core
        self.cycles_per_byte = cycles_per_byte  # What a byte of code must save for a loop to be unrolled.
        self.wait_states = wait_states
        self.layer = ""  # Starts the names of new definitions.
        self.calls = 1  # How often the body being written runs in one prediction.
        self.builds = BOTH  # Which builds that body is for.
        self.definitions: dict[Hashable, Definition] = {}
        self._names: set[str] = set()
        self._needs: list[list[Definition]] = []

    def copy(self) -> Unit:
        """One that goes on from here by itself."""
        return deepcopy(self, {id(key): key for key in self.definitions})  # Keys may compare by identity.

    def render(self, block: str, /, **context: Any) -> str:
        """Fill in "file.block": a block of templates/file.c.j2, which sees this unit as `c`."""
        file, name = block.split(".")
        template = TEMPLATES.get_template(f"{file}.c.j2")
        return "".join(template.blocks[name](template.new_context({"c": self, **context})))

    def use(self, block: str, /, **context: Any) -> str:
        """The name of the helper that a block defines. The block sees that name as `name`."""
        purpose = block.split(".")[1]
        return self.define(block, purpose, lambda name: text.indent(self.render(block, name=name, **context)))

    def less(self, a: str, b: str) -> str:
        """`a < b` for floats that may be NaN or infinite, under any compiler flags."""
        return f"{self.use('math.less')}({a}, {b})"

    def divide(self, a: str, b: str) -> str:
        """`a / b` for a constant or repeated divisor, which fast math would turn into a reciprocal."""
        return f"{self.use('math.divide')}({a}, {b})"

    def clamped(self, value: str, low: float, high: float) -> str:
        """An expression for the variable `value`, held within the bounds that are finite."""
        result = value
        if math.isfinite(high):
            result = f"{self.less(text.literal(high), value)} ? {text.literal(high)} : {result}"
        if math.isfinite(low):
            result = f"{self.less(value, text.literal(low))} ? {text.literal(low)} : {result}"
        return result

    def table(self, purpose: str, values: Any, dtype: Any = None) -> str:
        """The name of a flat constant array."""
        array = np.asarray(values).astype(dtype or np.asarray(values).dtype)

        def code(name: str) -> str:
            return f"static const {text.c_type(array.dtype)} {name}[{array.size}] = {{\n{text.initializer(array)}\n}};"

        return self.define((array.dtype, array.tobytes()), f"{self.layer}_{purpose}", code)

    def operand(self, node: Node, index: int) -> str:
        """The name of a node's input: its parameter, or a table if it is constant."""
        if node.inputs[index].is_constant:
            return self.table("constant", node.inputs[index].values)
        return f"x{sum(not tensor.is_constant for tensor in node.inputs[:index])}"

    def routine(self, purpose: str, write: Callable[[Routine], None], calls: float = 1) -> str:
        """The name of the assembly function that `write` describes, which the current body calls that many times."""
        parameters, lines = build(write, self.calls * calls, self.cycles_per_byte, self.core, self.wait_states)

        def code(name: str) -> str:
            return self.render("file.routine", name=name, parameters=parameters, lines=lines).strip()

        return self.define((*parameters, *lines), f"{self.layer}_{purpose}", code)

    def define(self, key: Hashable, purpose: str, code: Callable[[str], str]) -> str:
        """The name of the definition with this key. `code` writes it, given its name, if it is new."""
        if key not in self.definitions:
            stem = f"{self.name}_{purpose}"
            name = next(n for k in count(1) if (n := stem if k == 1 else f"{stem}_{k}") not in self._names)
            self._names.add(name)
            self._needs.append([])
            self.definitions[key] = Definition(name, code(name), self._needs.pop())
        definition = self.definitions[key]
        if self._needs:
            self._needs[-1].append(definition)
        definition.use_in(self.builds)
        return definition.name

    def function(self, purpose: str, heading: Callable[[str], str], bodies: dict[frozenset[str], str]) -> str:
        """Define a function that has one body, or a tuned body and its twin."""
        (builds, body), *twins = bodies.items()
        for _, twin in twins:
            body = self._only_in(builds, f"{body}\n#else\n{twin}")
        return self.define(object(), purpose, lambda name: text.indent(f"{heading(name)}\n{{\n{body}\n}}"))

    def _only_in(self, builds: frozenset[str], code: str) -> str:
        return f"#if {_CONDITIONS[builds].format(self.name)}\n{code}\n#endif" if builds in _CONDITIONS else code

    def source(self) -> str:
        return "\n\n".join(
            self._only_in(builds, "\n\n".join(definition.code for definition in run))
            for builds, run in groupby(self.definitions.values(), lambda definition: definition.builds)
        )
