"""Choosing steps and kernels: the least cost in time and flash, within a budget of RAM."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache, partial

from edgegait.backends.c.calls import Call, Schedule
from edgegait.backends.c.kernel import Kernel, candidates, constant_bytes
from edgegait.backends.c.storage import Storage
from edgegait.backends.c.strips import Crops, Stage, can_be_cut, in_strips
from edgegait.cores import Core
from edgegait.flash import wait_cycles
from edgegait.ir import Graph, Node
from edgegait.ops.linear import Conv

LONGEST_STEP_NODES = 3
_STRIP_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_TILE_ROWS = (1, 2, 4)  # Some kernels work on this many rows at a time.
_CYCLES_PER_EXCESS_BYTE = 1e9  # No gain in time is worth breaking the budget.
_CODE_BYTES_PER_NODE = 800
_LEAST_CYCLES_PER_BYTE = 16  # At a flash weight of 1.


def _form(node: Node) -> Hashable:
    """Convolutions of one form can share their routines, since their multipliers are in tables."""
    if not (node.is_quantized and isinstance(node.op, Conv)):
        return node
    return node.op, node.inputs[0].shape, node.inputs[1].shape, node.output.q.zero_point


class Selector:
    def __init__(self, graph: Graph, storage: Storage, wait_states: float, core: Core) -> None:
        self.graph, self.storage, self.nodes, self.wait_states = graph, storage, storage.nodes, wait_states
        self._alike = Counter(map(_form, self.nodes))
        self._kernels = cache(lambda nodes: candidates(nodes, core))
        self._whole = cache(lambda nodes: [Schedule.single(nodes, kernel) for kernel in self._kernels(nodes)])
        self._is_chain = cache(partial(storage.is_chain, graph=graph))
        self._crops = Crops(core)
        self._in_strips = cache(self._cut)
        self._peak_bytes = cache(storage.peak_bytes)
        self.cost = cache(self._cost)
        self._price = cache(self._in_cycles)

    def cycles_per_byte(self, flash_weight: float) -> float:
        """Where weights dwarf the code, it is judged by its own size, up to a point."""
        code_bytes, table_bytes = _CODE_BYTES_PER_NODE * len(self.nodes), sum(map(constant_bytes, self.nodes))
        cycles = self.graph.macs + 10 * sum(node.output.size for node in self.nodes)
        return flash_weight * max(cycles / (code_bytes + table_bytes), min(cycles / code_bytes, _LEAST_CYCLES_PER_BYTE))

    def _cost(self, step: Schedule, cycles_per_byte: float) -> tuple[float, float]:
        """Cycles with the waits for flash, and flash bytes. Alike layers share some of their code."""
        loop_cycles, unrolled_bytes = step.unrolling(cycles_per_byte)
        table_bytes = min(step.flash_bytes, step.table_bytes)
        sharers = math.sqrt(min(self._alike[_form(node)] for node in step.nodes))
        flash_bytes = table_bytes + (step.flash_bytes - table_bytes + unrolled_bytes) / sharers
        return step.cycles + loop_cycles + wait_cycles(
            self.wait_states, step.flash_reads, step.cache_misses
        ), flash_bytes

    def select(self, budget_bytes: float, cycles_per_byte: float) -> list[Schedule]:
        """Steps that cover all nodes. They exceed the budget only where meeting it is impossible."""

        def price(step: Schedule) -> float:
            excess_bytes = max(0, self._peak_bytes(step) - budget_bytes)
            return self._price(step, cycles_per_byte) + _CYCLES_PER_EXCESS_BYTE * excess_bytes

        cheapest = (min(self._whole((n,)), key=lambda step: self._price(step, cycles_per_byte)) for n in self.nodes)
        is_tight = [self._peak_bytes(step) > budget_bytes for step in cheapest]
        best: list[tuple[float, Schedule | None]] = [(0.0, None)]
        for stop in range(1, len(self.nodes) + 1):
            totals = []
            for start in range(max(0, stop - LONGEST_STEP_NODES), stop):
                nodes = tuple(self.nodes[start:stop])
                if self._is_chain(nodes):
                    options = list(self._whole(nodes))
                    if any(is_tight[start:stop]) and all(map(can_be_cut, nodes)):
                        options += self._strip_options(nodes, budget_bytes, cycles_per_byte)
                    totals += [(best[start][0] + price(option), option) for option in options]
            best.append(min(totals, key=lambda total: total[0]))
        steps: list[Schedule] = []
        while step := best[-1][1]:
            steps.append(step)
            del best[-len(step.nodes) :]
        return steps[::-1]

    def _assumes_alignment(self, call: Call) -> bool:
        """Of the caller's input, which is not copied where fused kernels can read it at any address."""
        pointers = (self.storage.callers.get(self.storage.owner[span.tensor]) for span in call.reads)
        return not call.kernel.takes_unaligned and any(pointer in self.storage.inputs for pointer in pointers)

    def _in_cycles(self, step: Schedule, cycles_per_byte: float) -> float:
        if any(map(self._assumes_alignment, step.calls)):
            return math.inf
        cycles, flash_bytes = self.cost(step, cycles_per_byte)
        return cycles + cycles_per_byte * flash_bytes

    def _strip_options(self, nodes: Stage, budget_bytes: float, cycles_per_byte: float) -> Iterator[Schedule]:
        """Ever thinner strips, until the fastest kernels fit."""
        height = nodes[-1].output.shape[0]
        heights = {tile * math.ceil(height / count / tile) for count in _STRIP_COUNTS for tile in _TILE_ROWS}
        for rows in sorted((rows for rows in heights if rows < height), reverse=True):
            fastest = self._in_strips(nodes, rows, math.inf, cycles_per_byte)
            if fastest is None:
                continue
            yield fastest
            excess_bytes = self._peak_bytes(fastest) - budget_bytes
            if excess_bytes <= 0 and rows % _TILE_ROWS[-1] == 0:
                return
            spare_bytes = max(0, fastest.scratch_bytes - excess_bytes)
            can_fit = spare_bytes or rows <= _TILE_ROWS[-1]
            if excess_bytes > 0 and can_fit and (frugal := self._in_strips(nodes, rows, spare_bytes, cycles_per_byte)):
                yield frugal

    def _cut(self, nodes: Stage, rows: int, scratch_bytes: float, cycles_per_byte: float) -> Schedule | None:
        stages: list[Stage] = []
        for node in nodes:
            if stages and self._kernels((*stages[-1], node)):
                stages[-1] += (node,)
            else:
                stages.append((node,))
        calls = math.ceil(nodes[-1].output.shape[0] / rows)

        def order(kernel: Kernel) -> tuple[float, float]:
            cycles = calls * (kernel.cycles + wait_cycles(self.wait_states, kernel.flash_reads, 0))
            return max(0, kernel.scratch_bytes - scratch_bytes), cycles + cycles_per_byte * kernel.flash_bytes

        return in_strips(stages, rows, partial(min, key=order), self._crops)
