"""The search for a plan: the best at the goal's rates, among those that keep the limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from edgegait.backends.c import memory, state
from edgegait.backends.c.calls import Schedule
from edgegait.backends.c.goals import HOPELESS_LOAD, Goal, Needs
from edgegait.backends.c.selection import Selector
from edgegait.backends.c.storage import Storage
from edgegait.cores import Core
from edgegait.ir import Graph

_STACK_BYTES = 160  # Typical; the report measures it.
_RAM_RATIO = 0.9  # Between one budget that is tried and the next.
_PATIENCE = 3  # Budgets in a row that bring no gain.
_FLASH_WEIGHTS = (0.004, 0.015, 0.06, 0.3, 1, 4, 16, 60, 1000)


@dataclass(frozen=True)
class Plan:
    graph: Graph
    steps: list[Schedule]
    layout: memory.Layout
    cycles_per_byte: float
    needs: Needs


class Planner:
    def __init__(self, graph: Graph, goal: Goal, wait_states: float, core: Core) -> None:
        self.graph, self.goal, self.storage = graph, goal, Storage(graph)
        self.selector = Selector(graph, self.storage, wait_states, core)
        self._plan = cache(self._lay_out)
        self._layout = cache(lambda steps: memory.plan(list(steps), self.storage))  # Many budgets give the same steps.

    def best(self, limits: Needs) -> Plan:
        """A limit that no plan comes near is ignored. Otherwise, if no plan keeps the limits, this is the nearest."""
        plans = list(self._plans(limits))
        least_loads = map(min, zip(*(plan.needs.loads(limits) for plan in plans), strict=True))
        reachable = Needs(*(math.inf if a > HOPELESS_LOAD else b for a, b in zip(least_loads, limits, strict=True)))
        if reachable != limits:
            return self.best(reachable)
        return min(plans, key=lambda plan: (plan.needs.overshoot(limits), self._price(plan)))

    def with_ample_ram(self) -> Plan:
        """The first that `best` tries."""
        return self._plan(self.goal.flash_weight, math.inf)

    def _price(self, plan: Plan, ram_bytes: float | None = None) -> float:
        """As a share of the time that the goal gives with unlimited RAM."""
        flash_cycles = self.selector.cycles_per_byte(self.goal.flash_weight) * plan.needs.flash_bytes
        counted_bytes = (plan.needs.ram_bytes if ram_bytes is None else ram_bytes) + self.goal.base_ram_bytes
        time = (plan.needs.cycles + flash_cycles) / self.with_ample_ram().needs.cycles
        return time + self.goal.ram_weight * math.log(counted_bytes)

    def _plans(self, limits: Needs) -> Iterator[Plan]:
        """Flash gets another price only if the goal's own breaks a limit."""
        plans = list(self._ever_smaller(self.goal.flash_weight, limits))
        yield from plans
        if all(any(plan.needs.overshoot(limits)) for plan in plans):
            extremes = [self._plan(weight, math.inf).needs for weight in (_FLASH_WEIGHTS[0], _FLASH_WEIGHTS[-1])]
            is_hopeless = any(min(needs.loads(limits)[each] for needs in extremes) > HOPELESS_LOAD for each in (0, 1))
            for weight in () if is_hopeless else _FLASH_WEIGHTS:
                yield from self._ever_smaller(weight, limits)

    def _ever_smaller(self, flash_weight: float, limits: Needs) -> Iterator[Plan]:
        """Plans with less and less RAM, from the limit down to where it no longer pays."""
        budget_bytes, least_price, best_bytes, patience = math.inf, math.inf, 0, _PATIENCE
        while patience:
            plan = self._plan(flash_weight, budget_bytes)
            peak_bytes = max(map(self.storage.peak_bytes, plan.steps))
            if peak_bytes > budget_bytes:  # One step needs more, so the others may as well use that.
                yield from (plan, self._plan(flash_weight, peak_bytes))
                break
            yield plan
            if (excess_bytes := plan.needs.ram_bytes - limits.ram_bytes) > 0:
                # What the layout loses to gaps need not be lost again.
                gap_bytes = plan.layout.arena_bytes - peak_bytes
                budget_bytes = peak_bytes - (excess_bytes - gap_bytes if excess_bytes > gap_bytes else excess_bytes)
                budget_bytes = min(budget_bytes, peak_bytes - peak_bytes // 200 - 1)
                continue
            budget_bytes, patience = int(_RAM_RATIO * peak_bytes), patience - 1
            if self._price(plan) < least_price:
                least_price, best_bytes, patience = self._price(plan), peak_bytes, _PATIENCE
            elif self._price(plan, ram_bytes=0) > least_price and not any(plan.needs.overshoot(limits)):
                break  # Tighter budgets are slower still, and even all of the RAM would not pay for this one.
        if best_bytes:  # A better plan may lie between the best and the next that was tried.
            yield self._plan(flash_weight, int(math.sqrt(_RAM_RATIO) * best_bytes))

    def _lay_out(self, flash_weight: float, budget_bytes: float) -> Plan:
        cycles_per_byte = self.selector.cycles_per_byte(flash_weight)
        steps = self.selector.select(budget_bytes, cycles_per_byte)
        layout = self._layout(tuple(steps))
        cycles, flash_bytes = map(sum, zip(*(self.selector.cost(step, cycles_per_byte) for step in steps), strict=True))
        ram_bytes = layout.arena_bytes + _STACK_BYTES + state.size_bytes(state.fields(self.graph, self.storage, steps))
        needs = Needs(round(cycles), round(flash_bytes) + 20 * len(steps) + 100, ram_bytes)
        return Plan(self.graph, steps, layout, cycles_per_byte, needs)
