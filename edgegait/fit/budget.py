"""Holding models against the limits: quickly by the cost model, and for certain by linking and emulating."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from edgegait.backends import c
from edgegait.backends.c.goals import HOPELESS_LOAD, UNLIMITED, Room
from edgegait.fit.record import Candidate, Footprint, SensorLoss
from edgegait.ir import Graph
from edgegait.model import Model
from edgegait.spec import Optimize


@dataclass(frozen=True)
class Trial:
    """A deployable model, and what the report says of it."""

    model: Model
    candidate: Candidate
    fidelity: float = 0.0  # To the original's outputs; it breaks ties.


@dataclass(frozen=True)
class Findings:
    metric: str
    baseline: float
    trials: list[Trial]
    sensors: tuple[SensorLoss, ...] = ()


class CostMeter:
    def __init__(
        self,
        limits: Footprint,
        measure: Callable[[Model], Footprint],
        optimize: Optimize | None,
        room: Room = UNLIMITED,
    ) -> None:
        self.limits, self._measure, self._asked = limits, measure, optimize
        self._estimate = lru_cache(64)(partial(c.estimate, room=room))
        # What the cost model missed in the last measurement.
        self._flash_bytes, self._ram_bytes, self._ms_per_cycle = 0.0, 0.0, 0.0

    def estimate(self, graph: Graph, optimize: Optimize | None = None) -> Footprint:
        cycles, flash_bytes, ram_bytes = self._estimate(graph, optimize or self.style(graph))
        return Footprint(
            flash_bytes=max(1, round(flash_bytes + self._flash_bytes)),
            ram_bytes=max(1, round(ram_bytes + self._ram_bytes)),
            latency_ms=cycles * self._ms_per_cycle,
        )

    def loads(self, graph: Graph, optimize: Optimize | None = None) -> np.ndarray:
        """The estimated share of each limit."""
        return np.array(self.estimate(graph, optimize).loads(self.limits))

    def rank(self, trial: Trial) -> tuple[bool, float, float]:
        """The most accurate that fits comes highest; after all that fit, the nearest."""
        candidate = trial.candidate
        return candidate.fits, candidate.score if candidate.fits else -candidate.cost.load(self.limits), trial.fidelity

    def style(self, graph: Graph) -> Optimize:
        """Fast code, unless small code fits, or comes much nearer, or the user has chosen."""
        if self._asked:
            return self._asked
        fast = self.loads(graph, "speed").max()
        if fast <= 1:
            return "speed"
        return "size" if self.loads(graph, "size").max() <= max(1, 0.9 * fast) else "speed"

    def measure(self, model: Model) -> Footprint:
        """Link and emulate a model. That also corrects the estimates which follow."""
        return self.trial(model, 0, (), measured=True).candidate.cost

    def trial(self, model: Model, score: float, changes: tuple[str, ...], *, measured: bool = False) -> Trial:
        optimize = self.style(model.graph)
        model, expected = model.with_spec(optimize=optimize), self.estimate(model.graph, optimize)
        cost = self._measure(model) if measured else expected
        is_far_out = cost.load(self.limits) > HOPELESS_LOAD * max(1, expected.load(self.limits))
        if is_far_out and optimize == "speed" and not self._asked:
            # The estimate was of code squeezed towards a limit, which the planner gives up on when it cannot be met.
            small = model.with_spec(optimize="size")
            if (small_cost := self._measure(small)).load(self.limits) < cost.load(self.limits):
                model, cost, optimize = small, small_cost, "size"
        if optimize == "size" and not self._asked:
            changes += ("code optimized for size",)
        if measured:
            cycles, flash_bytes, ram_bytes = self._estimate(model.graph, optimize)
            self._flash_bytes, self._ram_bytes = cost.flash_bytes - flash_bytes, cost.ram_bytes - ram_bytes
            self._ms_per_cycle = (cost.latency_ms or 0) / max(cycles, 1)
        fits = cost.load(self.limits) <= 1
        return Trial(model, Candidate(cost=cost, score=score, changes=changes, measured=measured, fits=fits))
