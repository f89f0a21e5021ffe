"""What the planner is asked for: rates at which to trade time for memory, and limits that it must keep."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgegait.cores import CORTEX_M4, Core

HOPELESS_LOAD = 1.25  # Of a limit. The cost model is not this far out.


@dataclass(frozen=True)
class Goal:
    flash_weight: float  # One per cent of flash is worth this many per cent of time.
    ram_weight: float  # Likewise for RAM,
    base_ram_bytes: int  # counted with this much more, so that a few bytes of a tiny model do not seem precious.


GOALS = {
    "fastest": Goal(flash_weight=0.05, ram_weight=0.004, base_ram_bytes=32_000),
    "speed": Goal(flash_weight=0.3, ram_weight=0.65, base_ram_bytes=32_000),
    "size": Goal(flash_weight=4, ram_weight=2, base_ram_bytes=1000),
}


class Needs(NamedTuple):
    """What a program takes or, as limits, what it may take."""

    cycles: float = math.inf  # With the waits for flash.
    flash_bytes: float = math.inf
    ram_bytes: float = math.inf

    def loads(self, limits: Needs) -> list[float]:
        """The share of each limit that is used."""
        return [used / max(limit, 1) for used, limit in zip(self, limits, strict=True)]

    def overshoot(self, limits: Needs) -> tuple[float, float]:
        """Orders programs by how far they miss. Memory comes first, as without it nothing runs."""
        time, *memories = (max(load - 1, 0) for load in self.loads(limits))
        return max(memories), time


@dataclass(frozen=True)
class Room:
    """What the board and the budgets allow."""

    limits: Needs
    wait_states: float = 2  # For each read of flash.
    core: Core = CORTEX_M4

    def corrected(self, estimated: Needs, measured: Needs) -> Room:
        """With limits that allow for what the cost model missed in one program."""
        limits = Needs(
            self.limits.cycles * estimated.cycles / max(measured.cycles, 1),
            self.limits.flash_bytes + estimated.flash_bytes - measured.flash_bytes,
            self.limits.ram_bytes + estimated.ram_bytes - measured.ram_bytes,
        )
        return replace(self, limits=limits)


UNLIMITED = Room(Needs())
