"""The emulator's hooks, which count what one call costs. They run millions of times, so they do little."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import unicorn
from unicorn import arm_const as arm

from edgegait.device import timing

_IT_STATE = 0x0600_FC00


@dataclass(frozen=True)
class Cost:
    cycles: int  # With no wait states.
    flash_reads: int  # Of constants. Instruction fetches are cached, and not counted.


class Meter:
    """Follows functions, given by name and address in the order of their calls, from entry to return."""

    def __init__(
        self,
        functions: Sequence[tuple[str, int]],
        on_return: Callable[[str], None],
        blocks: dict[tuple[int, int], timing.Block],
        max_cycles: float,
    ) -> None:
        self.cycles = self.flash_reads = 0
        self.lowest_sp = 1 << 32
        self.parts: dict[str, Cost] = {}
        self._on_return, self._blocks, self._max_cycles = on_return, blocks, max_cycles
        self._waiting = list(reversed(functions))
        self._inside: tuple[str, Cost] | None = None
        self._watched = self._next_entry()
        self._fall_through = 0
        self._is_conditional = self._had_conditionals = False

    def attach(self, cpu: unicorn.Uc, flash: range) -> list[int]:
        return [
            cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._enter_block),
            cpu.hook_add(unicorn.UC_HOOK_MEM_READ, self._read_flash, begin=flash.start, end=flash.stop),
        ]

    def attach_lightly(self, cpu: unicorn.Uc) -> list[int]:
        """Count nothing, and take the start of each function as the end of the one before."""

        def enter(_cpu: unicorn.Uc, address: int, *_: Any) -> None:
            if address == self._next_entry():
                self.finish()
                self._start()

        entries = {address for _, address in self._waiting}
        return [cpu.hook_add(unicorn.UC_HOOK_BLOCK, enter, begin=address, end=address) for address in entries]

    def finish(self) -> None:
        """Close the function being followed, which may have returned straight to the caller of the whole run."""
        if self._inside:
            function, start = self._inside
            self.parts[function] = Cost(self.cycles - start.cycles, self.flash_reads - start.flash_reads)
            self._inside = None
            self._on_return(function)

    def _start(self) -> None:
        self._inside = self._waiting.pop()[0], Cost(self.cycles, self.flash_reads)

    def _next_entry(self) -> int | None:
        return self._waiting[-1][1] if self._waiting else None

    def _read_flash(self, cpu: unicorn.Uc, *_: Any) -> None:
        self.flash_reads += 1
        if self._is_conditional:
            # To call this hook Unicorn stores the state of an IT group, and would apply it again to the next block.
            cpu.reg_write(arm.UC_ARM_REG_CPSR, cpu.reg_read(arm.UC_ARM_REG_CPSR) & ~_IT_STATE)

    def _enter_block(self, cpu: unicorn.Uc, address: int, size: int, _: Any) -> None:
        if address == self._watched and self._inside:
            self.finish()
            self._watched = self._next_entry()
        elif address == self._watched:
            self._start()
            self._watched = cpu.reg_read(arm.UC_ARM_REG_LR) & ~1
        try:
            block = self._blocks[address, size]
        except KeyError:
            block = self._blocks[address, size] = timing.block(bytes(cpu.mem_read(address, size)), address)
        cycles, stack_bytes, has_conditionals = block
        if address == self._fall_through:
            self.cycles += cycles
            self._is_conditional = has_conditionals or self._had_conditionals  # A group may span two blocks.
        else:
            self.cycles += cycles + timing.BRANCH_REFILL_CYCLES
            self._is_conditional = has_conditionals
        self._fall_through, self._had_conditionals = address + size, has_conditionals
        if stack_bytes:
            self.lowest_sp = min(self.lowest_sp, cpu.reg_read(arm.UC_ARM_REG_SP) - stack_bytes)
        if self.cycles > self._max_cycles:
            cpu.emu_stop()
