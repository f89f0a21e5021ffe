"""How kernels describe Cortex-M4 functions: virtual registers, pointers, and loops that unroll themselves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import mul
from typing import cast

from edgegait.backends.c.alignment import align, loop_bytes
from edgegait.backends.c.interleaving import interleave
from edgegait.backends.c.scheduler import (
    Address,
    FloatRegister,
    Instruction,
    Operand,
    Register,
    load_constant,
    schedule,
)
from edgegait.cores import CORTEX_M4, Core
from edgegait.flash import CACHE_BYTES, LINE_BYTES, wait_cycles

LOOP_CYCLES = 7  # Counting, moving pointers and branching back.
_INSTRUCTION_BYTES = 4  # At most.
UNROLLED_BYTES = 1850  # With the loops around it, a hot loop can then stay inside the instruction cache.
_TRIES, _PRICE_RATIO = 6, 2.5
_OFFSETS, _FLOAT_OFFSETS = range(-255, 4096), range(-1020, 1024, 4)


def pieces(count: int, size: int) -> list[tuple[int, int]]:
    """(size, how many) for the full pieces of a count, and then for what remains."""
    return [(width, times) for width, times in ((size, count // size), (count % size, 1)) if width and times]


@dataclass(eq=False)
class Pointer:
    """A register, plus a displacement that exists only at compile time and is applied where a loop needs it."""

    register: Register
    displacement: int = 0

    def skip(self, size_bytes: int) -> None:
        self.displacement += int(size_bytes)


class Routine:
    def __init__(self, calls: float, cycles_per_byte: float, wait_states: float = 0) -> None:
        self.parameters: list[str] = []
        self._runs = calls  # Of the instruction being written, in one prediction.
        self._cycles_per_byte = cycles_per_byte + wait_cycles(wait_states, 0, 1 / LINE_BYTES)  # It is fetched once.
        self._wait_states = wait_states
        self._code: list[Instruction] = []
        self._arguments: list[Register] = []
        self._pointers: list[Pointer] = []
        self._held: dict[int, Register] = {}
        self._slots = 0

    def assemble(self, core: Core = CORTEX_M4) -> list[str]:
        entry = [line for value, register in self._held.items() for line in load_constant(register, value)]
        lines = schedule(entry + self._code, self._arguments, self._slots)
        return align(interleave(lines) if core.has_late_results else lines)

    def overheads(self, lines: list[str]) -> tuple[float, float]:
        """The cycles that the assembled routine's loops take, and the cache misses of those that are too long."""
        runs, rounds = [self._runs], []
        for instruction in self._code:
            if instruction.mnemonic == "loop":
                runs.append(runs[-1] * cast(int, instruction.operands[1]))
            elif instruction.mnemonic == "next":
                rounds.append(runs.pop())
        # A direct-mapped cache loses both the start of such a loop and the end that takes its place.
        missed_bytes = (min(size, 2 * max(size - CACHE_BYTES, 0)) for size in loop_bytes(lines))
        return LOOP_CYCLES * sum(rounds), sum(map(mul, [*rounds, self._runs], missed_bytes)) / LINE_BYTES

    def expect_eviction(self) -> None:
        """Other code fills the cache between calls, so each call waits for every byte again."""
        self._cycles_per_byte += wait_cycles(self._wait_states, 0, self._runs / LINE_BYTES)

    def argument(self, declaration: str) -> Register:
        """The next of at most four arguments."""
        self.parameters.append(declaration)
        self._arguments.append(Register())
        return self._arguments[-1]

    def pointers(self, *declarations: str) -> list[Pointer]:
        return [self.pointer(self.argument(declaration)) for declaration in declarations]

    def pointer(self, register: Register, displacement: int = 0) -> Pointer:
        self._pointers.append(Pointer(register, displacement))
        return self._pointers[-1]

    def emit(self, mnemonic: str, *operands: Operand) -> None:
        self._code.append(Instruction(mnemonic, operands))

    def op(self, mnemonic: str, *sources: Operand, into: Register | None = None) -> Register:
        """The result of an FPU instruction is in an FPU register, unless `into` says otherwise."""
        target = into or (FloatRegister() if mnemonic.startswith("v") else Register())
        self.emit(mnemonic, target, *sources)
        return target

    def constant(self, value: int) -> Register:
        register = Register()
        self._code += load_constant(register, int(value))
        return register

    def held(self, value: int) -> Register:
        """A constant that is loaded once, on entry, and so takes a register from every loop before its last use."""
        return self._held.setdefault(int(value), Register())

    def accumulator(self, start: Register) -> Register:
        """A register that starts at this value. Its next mention must be `op(..., accumulator, into=accumulator)`."""
        return self.op("copy", start)

    def limit(self, value: Register, beyond: str, bound: Register) -> Register:
        """Make `value` equal `bound` if it is "lt" or "gt" that."""
        self.emit("cmp", value, bound)
        self.emit("it", beyond)
        return self.op(f"mov{beyond}", bound, into=value)

    def shift_left(self, value: Register, bits: int) -> Register:
        """Negative bits shift right, keeping the sign."""
        return self.op("lsl" if bits > 0 else "asr", value, abs(int(bits))) if bits else value

    def add(self, value: Register, amount: int, into: Register | None = None) -> Register:
        magnitude = abs(int(amount))
        for part in (magnitude & 0xFFF, magnitude & 0xFF000, magnitude & 0xFF00000, magnitude & 0xF0000000):
            if part:
                value = into = self.op("add" if amount > 0 else "sub", value, part, into=into)
        return value

    def load(self, pointer: Pointer, offset: int = 0, mnemonic: str = "ldr") -> Register:
        return self.op(mnemonic, self._address(pointer, offset, mnemonic))

    def look_up(self, table: Register, index: Register, mnemonic: str = "ldr") -> Register:
        """An entry of a table of words, halfwords or bytes."""
        return self.op(
            mnemonic, Address(table, index=index, index_shift={"ldr": 2, "ldrsh": 1, "ldrh": 1}.get(mnemonic, 0))
        )

    def store(self, value: Register, pointer: Pointer, offset: int = 0, mnemonic: str = "str") -> None:
        self.emit(mnemonic, value, self._address(pointer, offset, mnemonic))

    def settle(self, pointer: Pointer, displacement: int = 0) -> None:
        """Move the register so that the pointer has this displacement."""
        self.add(pointer.register, pointer.displacement - displacement, into=pointer.register)
        pointer.displacement = displacement

    def _address(self, pointer: Pointer, offset: int, mnemonic: str) -> Address:
        if pointer.displacement + offset not in (_FLOAT_OFFSETS if mnemonic.startswith("v") else _OFFSETS):
            self.settle(pointer, -int(offset))
        return Address(pointer.register, pointer.displacement + int(offset))

    def slot(self) -> Address:
        """A word on the stack."""
        self._slots += 1
        return Address(None, 4 * (self._slots - 1))

    def park(self, pointer: Pointer) -> Address:
        """Keep a pointer on the stack, to leave its register to a hot loop."""
        self.settle(pointer)
        slot = self.slot()
        self.emit("str", pointer.register, slot)
        return slot

    def fetch(self, slot: Address, offset: int = 0) -> Pointer:
        """A copy of a parked pointer, moved by that many bytes."""
        register = self.op("ldr", slot)
        return self.pointer(self.add(register, offset, into=register))

    @contextmanager
    def using(self, slot: Address) -> Iterator[Pointer]:
        """A parked pointer, which is parked again where it has then moved to."""
        pointer = self.fetch(slot)
        yield pointer
        self.settle(pointer)
        self.emit("str", pointer.register, slot)

    def fetch_and_step(self, slot: Address, step_bytes: int) -> Pointer:
        """A copy of a parked pointer, which itself moves on."""
        pointer = self.fetch(slot)
        self.emit("str", self.add(pointer.register, step_bytes), slot)
        return pointer

    def repeat(self, count: int | Register, usually: int = 1) -> Iterator[None]:
        """`for _ in routine.repeat(count)` runs the body that many times, unrolled as far as its size repays.

        Each pass must write the same instructions, apart from where its pointers point.
        A count in a register is at least 1, and `usually` says what to expect.
        """
        if count == 0:
            return
        start, runs = len(self._code), self._runs
        entry = [(pointer, pointer.displacement) for pointer in self._pointers]
        self._runs *= count if isinstance(count, int) else usually
        yield
        passes = self._passes(count, _INSTRUCTION_BYTES * (len(self._code) - start)) if isinstance(count, int) else 1
        for _ in range(passes - 1):
            yield
        if passes != count:
            for pointer, displacement in entry:
                self.settle(pointer, displacement)
            rounds = (count // passes,) * 2 if isinstance(count, int) else (count, usually)
            self._code.insert(start, Instruction("loop", rounds))
            self.emit("next")
            for _ in range(count % passes if isinstance(count, int) else 0):
                yield
        self._runs = runs

    def walk(self, count: int, *steps: tuple[Pointer, int]) -> Iterator[None]:
        """Like `repeat`, moving each pointer by its step after every pass, and back to its start at the end."""
        for _ in self.repeat(count):
            yield
            for pointer, step in steps:
                pointer.skip(step)
        for pointer, step in steps:
            pointer.skip(-count * step)

    def _passes(self, count: int, body_bytes: int) -> int:
        def cost(passes: int) -> float:
            if passes == count:
                return count * body_bytes * self._cycles_per_byte
            size_bytes = (passes + count % passes) * body_bytes + 4 * _INSTRUCTION_BYTES
            return (
                size_bytes * self._cycles_per_byte + self._runs / count * math.ceil(count // passes + 0.5) * LOOP_CYCLES
            )

        most = max(1, UNROLLED_BYTES // max(body_bytes, 1))
        choices = [
            p for p in range(1, min(count, most) + 1) if p == count or (2 * p <= count and p + count % p <= most)
        ]
        return min(choices, key=cost)


def build(
    write: Callable[[Routine], None], calls: float, cycles_per_byte: float, core: Core, wait_states: float
) -> tuple[list[str], list[str]]:
    """A routine's parameters and lines. While its loops miss the cache, it is written again with less unrolling."""
    versions, asked = [], cycles_per_byte
    for _ in range(_TRIES):
        routine = Routine(calls, asked, wait_states)
        write(routine)
        lines = routine.assemble(core)
        loop_cycles, misses = routine.overheads(lines)
        waits = wait_cycles(wait_states, 0, misses)
        versions.append((loop_cycles + waits + cycles_per_byte * loop_bytes(lines)[-1], routine.parameters, lines))
        if not waits:
            break
        asked = max(asked, 1) * _PRICE_RATIO
    return min(versions)[1:]
