"""Running layers a few rows at a time.

Kernels know nothing of this: a strip is an ordinary node with fewer rows and other padding. Cutting one layer bounds
its scratch memory. Interleaving several keeps only a few rows of the tensors between them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from edgegait.backends.c.calls import Call, Schedule, Span
from edgegait.backends.c.kernel import Kernel, candidates, inputs_of
from edgegait.backends.c.kernels.movement import copy_kernel
from edgegait.cores import Core
from edgegait.ir import Node, Op, Tensor

Stage = tuple[Node, ...]  # What one kernel computes.
Choice = Callable[[list[Kernel]], Kernel]


class Crop(NamedTuple):
    op: Op
    input_rows: int
    output_rows: int


class _NoStrips(Exception):
    """These layers cannot be cut so."""


def can_be_cut(node: Node) -> bool:
    return len(node.output.shape) > 1 and node.output.shape[0] > 1 and node.op.is_row_wise(node)


def _with_rows(tensor: Tensor, rows: int) -> Tensor:
    return replace(tensor, shape=(rows, *tensor.shape[1:]))


class Crops:
    """Stages cut down to some rows, with their kernels. A search asks for the same ones many times."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.of = cache(self._for_rows)
        self._cropped = cache(self._crop)

    def _for_rows(self, stage: Stage, rows: range) -> tuple[Stage, list[Kernel], range]:
        """The nodes that write these rows, their kernels, and the rows that they read."""
        crops: list[Crop] = []
        for node in reversed(stage):
            op, read = node.op.for_rows(node, rows)
            if not read:
                raise _NoStrips
            crops.insert(0, Crop(op, len(read), len(rows)))
            rows = read
        return *self._cropped(stage, tuple(crops)), rows

    def _crop(self, stage: Stage, crops: tuple[Crop, ...]) -> tuple[Stage, list[Kernel]]:
        copies = {tensor: _with_rows(tensor, crops[0].input_rows) for tensor in inputs_of(stage)}
        nodes = []
        for node, crop in zip(stage, crops, strict=True):
            copies[node.output] = _with_rows(node.output, crop.output_rows)
            nodes.append(Node(node.name, crop.op, tuple(copies.get(t, t) for t in node.inputs), copies[node.output]))
        return tuple(nodes), candidates(tuple(nodes), self.core)


class _Cutter:
    """Computes the strips of one stage in order."""

    def __init__(self, stage: Stage, strip_rows: int, choose: Choice, crops: Crops) -> None:
        self.stage, self.output, self.strip_rows, self.choose = stage, stage[-1].output, strip_rows, choose
        self.crops, self.inputs = crops, inputs_of(stage)
        self.held = range(0)  # The rows in the output's buffer, if that is a row buffer.
        self._chosen: dict[Stage, Kernel] = {}

    def next_strip(self) -> tuple[Kernel, Stage, range, range]:
        """The kernel, its nodes, the rows that it reads and the rows that it writes."""
        written = range(self.held.stop, min(self.held.stop + self.strip_rows, self.output.shape[0]))
        nodes, kernels, read = self.crops.of(self.stage, written)
        if nodes not in self._chosen:
            # Strips of one method share their tables.
            methods = {kernel.method for kernel in self._chosen.values()}
            offered = [kernel for kernel in kernels if methods <= {kernel.method}]
            if not offered:
                raise _NoStrips
            self._chosen[nodes] = self.choose(offered)
        return self._chosen[nodes], nodes, read, written


def _span(tensor: Tensor, rows: range, first_held: int = 0) -> Span:
    row_bytes = tensor.size_bytes // tensor.shape[0]
    return Span(tensor, rows.start * row_bytes, len(rows) * row_bytes, (rows.start - first_held) * row_bytes)


def in_strips(stages: list[Stage], strip_rows: int, choose: Choice, crops: Crops) -> Schedule | None:
    """Interleave stages that each feed only the next, so that the last writes `strip_rows` rows at a time."""
    cutters: list[_Cutter] = []
    for stage in reversed(stages):
        cutters.insert(0, _Cutter(stage, strip_rows, choose, crops))
        for node in stage:
            strip_rows *= node.op.row_stride(node)
    calls: list[Call] = []

    def run_strip(index: int, first_wanted: int) -> None:
        """Add one strip of a stage, whose reader wants no row before `first_wanted`."""
        cutter, source = cutters[index], cutters[index - 1] if index else None
        kernel, nodes, read, written = cutter.next_strip()
        while source and source.held.stop < read.stop:
            run_strip(index - 1, read.start)
        kept = range(min(max(first_wanted, cutter.held.start), written.start), written.start)
        if kept and kept.start > cutter.held.start:
            old, new = _span(cutter.output, kept, cutter.held.start), _span(cutter.output, kept, kept.start)
            calls.append(Call(copy_kernel(new.size_bytes).on(crops.core), (), (old,), new))
        cutter.held = range(kept.start, written.stop)
        reads = (_span(t, read, source.held.start if source and t is source.output else 0) for t in cutter.inputs)
        calls.append(Call(kernel, nodes, tuple(reads), _span(cutter.output, written, kept.start)))

    try:
        while cutters[-1].held.stop < cutters[-1].output.shape[0]:
            run_strip(len(cutters) - 1, 0)
    except _NoStrips:
        return None
    return Schedule(tuple(node for stage in stages for node in stage), tuple(calls))
