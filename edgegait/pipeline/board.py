"""The target as this compile has it: with the user's application, and the compiler that measures."""

import math
from dataclasses import dataclass

from edgegait.backends.c.goals import Needs, Room
from edgegait.cores import CORES, Core
from edgegait.device import toolchain
from edgegait.device.firmware import read_firmware
from edgegait.device.target import Reserved, Target, load_target
from edgegait.fit.record import Footprint
from edgegait.pipeline.options import Options
from edgegait.report.record import Memory, Part


@dataclass(frozen=True)
class Board:
    target: Target
    system: tuple[Reserved, ...]
    application: tuple[Reserved, ...]
    left_out: tuple[Reserved, ...]  # The target's optional parts that are not counted.
    core: Core
    compiler: str
    flags: str

    @classmethod
    def of(cls, options: Options, model_name: str) -> "Board":
        target = load_target(options.target)
        counted = target.occupants(options.include)
        own = [Reserved(name="Your reserve", flash=options.reserve_flash, ram=options.reserve_ram)]
        parts = target.reserved
        if options.firmware:
            own.insert(0, read_firmware(options.firmware, model_name))
            parts = tuple(part for part in parts if not part.in_firmware)
        system, left_out = (tuple(p for p in parts if (p in counted) == wanted) for wanted in (True, False))
        core = CORES[target.core].portable if options.portable else CORES[target.core]
        return cls(target, system, tuple(own), left_out, core, *toolchain.describe(options.cc, core))

    def memory(self, kind: str, *model: Part) -> Memory:
        """Of "flash" or "ram"."""
        reserved = [
            Part(
                name=each.name,
                kind="system" if each in self.system else "application",
                size_bytes=getattr(each, kind),
                estimated=each.estimated,
                source=each.source,
            )
            for each in (*self.system, *self.application)
            if getattr(each, kind)
        ]
        total = getattr(self.target, kind)
        available = total - sum(part.size_bytes for part in reserved)
        left = available - sum(part.size_bytes for part in model)
        return Memory(total_bytes=total, available_bytes=available, left_bytes=left, parts=(*reserved, *model))

    def limits(self, options: Options, buffer_bytes: int = 0) -> Footprint:
        """The most that a model may cost, by the budgets and the free memory."""
        flash, ram = self.memory("flash").available_bytes, self.memory("ram").available_bytes - buffer_bytes
        return Footprint(
            flash_bytes=max(0, flash if options.max_flash is None else min(flash, options.max_flash)),
            ram_bytes=max(0, ram if options.max_ram is None else min(ram, options.max_ram)),
            latency_ms=options.max_latency,
        )

    def room(self, options: Options, buffer_bytes: int) -> Room:
        """The same limits, for the planner."""
        limits = self.limits(options, buffer_bytes)
        cycles = math.inf if limits.latency_ms is None else limits.latency_ms * self.target.clock_mhz * 1000
        return Room(Needs(cycles, limits.flash_bytes, limits.ram_bytes), self.target.waits_per_word, self.core)
