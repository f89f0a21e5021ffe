"""From instructions on virtual registers to a Cortex-M4 function: counts loops, groups loads and assigns registers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate

LOW_REGISTERS = tuple(f"r{number}" for number in range(8))  # Loads and stores that use only these take two bytes.
HIGH_REGISTERS = ("r12", "lr", "r8", "r9", "r10", "r11")
REGISTER_COUNT = len(LOW_REGISTERS) + len(HIGH_REGISTERS)
_SAVED = ("r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "lr")
FLOAT_REGISTER_COUNT, _FIRST_SAVED_FLOAT = 32, 16

# A loop counts in a register only if that leaves this many spare for grouping loads.
_SPARE_IN_INNER_LOOP, _SPARE_IN_OUTER_LOOP = 2, 4
_STACK_COUNTER_CYCLES = 2
_MOST_STEP_BYTES = 255  # Of a store that moves its base, and of a negative offset.
_MOST_WIDENED = 8  # A negative offset needs a 32-bit instruction, so few are worth one cycle.


class Register:
    """A virtual register."""


class FloatRegister(Register):
    """One of the FPU's. The scheduler leaves their loads where a kernel puts them."""


@dataclass(frozen=True)
class Address:
    base: Register | None  # None is the stack pointer.
    offset: int = 0
    index: Register | None = None  # Takes the offset's place.
    index_shift: int = 0
    then_bytes: int = 0  # By which the base moves afterwards. There is then no offset.


Operand = Register | Address | int | str


@dataclass(frozen=True)
class Instruction:
    """Besides the processor's, there are "copy", which may be merged into its reader, and "loop" and "next"."""

    mnemonic: str
    operands: tuple[Operand, ...] = ()

    @property
    def registers(self) -> list[Register]:
        parts = (p for o in self.operands for p in ((o.base, o.index) if isinstance(o, Address) else (o,)))
        return [part for part in parts if isinstance(part, Register)]

    @property
    def is_load(self) -> bool:
        return self.mnemonic.startswith("ldr")

    @property
    def is_store(self) -> bool:
        return self.mnemonic.startswith(("str", "vstr"))

    @property
    def ends_block(self) -> bool:
        return self.mnemonic in ("loop", "next")


def load_constant(target: Register, value: int) -> list[Instruction]:
    bits = value & 0xFFFF_FFFF
    for mnemonic, pattern in (("mov", bits), ("mvn", bits ^ 0xFFFF_FFFF)):
        if pattern < 256 * (pattern & -pattern or 1):  # Eight bits, at any shift.
            return [Instruction(mnemonic, (target, pattern))]
    high = [Instruction("movt", (target, bits >> 16))] if bits >> 16 else []
    return [Instruction("movw", (target, bits & 0xFFFF)), *high]


def _loops(code: list[Instruction]) -> list[tuple[int, int]]:
    """Where each loop starts and ends, inner ones first."""
    starts, loops = [], []
    for position, instruction in enumerate(code):
        if instruction.mnemonic == "loop":
            starts.append(position)
        elif instruction.mnemonic == "next":
            loops.append((starts.pop(), position))
    return loops


def _lifetimes(code: list[Instruction], arguments: list[Register]) -> dict[Register, tuple[int, int]]:
    """The first and last instruction of each register. One that enters a loop lives to that loop's end."""
    lives = dict.fromkeys(arguments, (-1, 0))
    for position, instruction in enumerate(code):
        for register in instruction.registers:
            first = lives[register][0] if register in lives else position
            lives[register] = (first, max(position, first + 1))
    for start, end in _loops(code):
        lives.update({r: (first, end) for r, (first, last) in lives.items() if first < start < last < end})
    return lives


def _pressure(code: list[Instruction], arguments: list[Register]) -> list[int]:
    """How many core registers are in use after each instruction."""
    changes = [0] * (len(code) + 1)
    for register, (first, last) in _lifetimes(code, arguments).items():
        if not isinstance(register, FloatRegister):
            changes[max(first, 0)] += 1
            changes[last] -= 1
    return list(accumulate(changes))


def _merge_copies(code: list[Instruction]) -> list[Instruction]:
    """Let an accumulator's first instruction read its starting value directly."""
    merged: list[Instruction] = []
    waiting: dict[Operand, Operand] = {}
    for instruction in code:
        if instruction.mnemonic == "copy":
            waiting[instruction.operands[0]] = instruction.operands[1]
            continue
        if instruction.ends_block:
            merged += [Instruction("mov", copy) for copy in waiting.items()]
            waiting.clear()
        elif instruction.operands and instruction.operands[0] in waiting:
            target, *sources = instruction.operands
            start = waiting.pop(target)
            instruction = Instruction(instruction.mnemonic, (target, *(start if s is target else s for s in sources)))
        merged.append(instruction)
    return merged


def _count_loops(code: list[Instruction], arguments: list[Register], slots: int) -> tuple[list[Instruction], int]:
    """Give each loop a counter: a register if one can be spared, or else a new slot on the stack."""
    pressure, before = _pressure(code, arguments), {}
    for start, end in _loops(code):
        is_inner = not any(instruction.ends_block for instruction in code[start + 1 : end])
        spare = _SPARE_IN_INNER_LOOP if is_inner else _SPARE_IN_OUTER_LOOP
        counter, count = Register(), code[start].operands[0]
        before[start] = (
            load_constant(counter, count) if isinstance(count, int) else [Instruction("mov", (counter, count))]
        )
        left = REGISTER_COUNT - 1 - max(pressure[start:end])
        lost_cycles = sum(instruction.is_load for instruction in code[start:end]) / max((left + 1) * (left + 2), 1)
        if left >= spare and lost_cycles < _STACK_COUNTER_CYCLES:  # Fewer registers make more runs of loads.
            pressure[start:end] = [used + 1 for used in pressure[start:end]]
            before[end] = [Instruction("subs", (counter, counter, 1))]
        else:
            slot, rest, slots = Address(None, 4 * slots), Register(), slots + 1
            before[start].append(Instruction("str", (counter, slot)))
            before[end] = [
                Instruction("ldr", (rest, slot)),
                Instruction("subs", (rest, rest, 1)),
                Instruction("str", (rest, slot)),
            ]
    counted = []
    for position, instruction in enumerate(code):
        counted += [*before[position], Instruction(instruction.mnemonic)] if position in before else [instruction]
    return counted, slots


def _may_pass(load: Address, store: Instruction) -> bool:
    """Whether a load cannot read what a store writes. Both have seen the same value of a base that they share."""
    address = store.operands[1]
    assert isinstance(address, Address)
    is_apart = not (load.index or address.index) and abs(load.offset - address.offset) >= 4
    return is_apart or load.base is not address.base


def _group_loads(code: list[Instruction], arguments: list[Register]) -> list[Instruction]:
    """Move each load up to the last one while registers allow, because n loads in a row take n + 1 cycles.

    A load passes a store whose base register differs, so a routine must not write through one pointer what it then
    reads through another, without a loop or a fence between them.
    """
    grouped: list[Instruction] = []
    used: list[int] = []
    run_end: int | None = None
    changed: set[object] = set()
    stores: list[Instruction] = []  # Since the run ended.
    for instruction, pressure in zip(code, _pressure(code, arguments), strict=False):
        target, address = (*instruction.operands, None, None)[:2]
        if instruction.is_load:
            assert isinstance(address, Address)
            is_free = changed.isdisjoint((address.base, address.index)) and all(_may_pass(address, s) for s in stores)
            can_join = run_end and is_free and max(used[run_end - 1 :]) < REGISTER_COUNT
            # A load after a store waits a cycle, while a store after a load takes none.
            follows_store = len(grouped) > 1 and grouped[-1].is_store and _may_pass(address, grouped[-1])
            if not can_join and follows_store and used[-2] < REGISTER_COUNT:
                run_end, changed, stores, can_join = len(grouped) - 1, set(), grouped[-1:], used[-1] < REGISTER_COUNT
            if can_join and run_end:
                grouped.insert(run_end, instruction)
                used[run_end:] = [count + 1 for count in used[run_end - 1 :]]
                used[-1], run_end = pressure, run_end + 1
                changed.add(target)
                continue
            run_end, changed, stores = len(grouped) + 1, {target}, []
        elif instruction.ends_block or instruction.mnemonic == "fence":
            run_end = None
        elif instruction.is_store:
            stores.append(instruction)
        elif target:
            changed.add(target)
        grouped.append(instruction)
        used.append(pressure)
    return grouped


def _merge_step(code: list[Instruction], base: Register, step_bytes: int) -> bool:
    """Let a store through `base`, near the end of the code, also move it."""
    later: dict[int, Instruction] = {}
    for position in reversed(range(len(code))):
        instruction = code[position]
        if instruction.ends_block or len(later) > _MOST_WIDENED:
            break
        if base not in instruction.registers:
            continue
        value, address = (*instruction.operands, None)[:2]
        is_plain = isinstance(address, Address) and not (address.index or address.then_bytes) and value is not base
        if not is_plain or instruction.mnemonic.startswith("v"):
            break
        assert isinstance(address, Address) and value is not None
        if instruction.is_store and not address.offset:
            later[position] = Instruction(instruction.mnemonic, (value, replace(address, then_bytes=step_bytes)))
            for place, changed in later.items():
                code[place] = changed
            return True
        if address.offset - step_bytes < -_MOST_STEP_BYTES:
            break
        later[position] = Instruction(instruction.mnemonic, (value, Address(base, address.offset - step_bytes)))
    return False


def _merge_steps(code: list[Instruction]) -> list[Instruction]:
    """Drop the additions to pointers that a store can make."""
    merged: list[Instruction] = []
    for instruction in code:
        match instruction:
            case Instruction("add", (Register() as target, source, int(step_bytes))) if source is target:
                if 0 < step_bytes <= _MOST_STEP_BYTES and _merge_step(merged, target, step_bytes):
                    continue
        merged.append(instruction)
    return merged


def _assign(code: list[Instruction], arguments: list[Register]) -> dict[Register, str]:
    lives = _lifetimes(code, arguments)
    near_memory = {
        r for instruction in code if instruction.is_load or instruction.is_store for r in instruction.registers
    }
    names = dict(zip(arguments, LOW_REGISTERS, strict=False))
    free_from = dict.fromkeys(LOW_REGISTERS + HIGH_REGISTERS, -1) | {names[r]: lives[r][1] for r in arguments}
    floats_free_from = [-1] * FLOAT_REGISTER_COUNT
    for register, (first, last) in lives.items():
        if isinstance(register, FloatRegister):
            number = min(n for n, position in enumerate(floats_free_from) if position <= first)
            names[register], floats_free_from[number] = f"s{number}", last
        elif register not in names:
            order = LOW_REGISTERS + HIGH_REGISTERS if register in near_memory else HIGH_REGISTERS + LOW_REGISTERS
            free = [name for name in order if free_from[name] <= first]
            assert free, "a kernel asked for more registers than the processor has"
            # Saving one more register on entry costs more than a longer encoding does.
            names[register] = min(free, key=lambda name: free_from[name] < 0 and name in _SAVED)
            free_from[names[register]] = last
    return names


def _spell(operand: Operand, names: dict[Register, str]) -> str:
    if isinstance(operand, Register):
        return names[operand]
    if isinstance(operand, Address):
        base = names[operand.base] if operand.base else "sp"
        if operand.index:
            return f"[{base}, {names[operand.index]}, lsl #{operand.index_shift}]".replace(", lsl #0", "")
        return f"[{base}], #{operand.then_bytes}" if operand.then_bytes else f"[{base}, #{operand.offset}]"
    return operand if isinstance(operand, str) else f"#{operand}"


def schedule(code: list[Instruction], arguments: list[Register], slots: int) -> list[str]:
    """The lines of a whole function that follows the Arm calling convention and uses that many stack slots."""
    code, slots = _count_loops(_merge_copies(code), arguments, slots)
    code = _merge_steps(_group_loads(code, arguments))
    names = _assign(code, arguments)
    lines, depth = [], 0
    for instruction in code:
        if instruction.mnemonic == "loop":
            depth += 1
            lines.append(f"{depth}:")
        elif instruction.mnemonic == "next":
            lines.append(f"bne {depth}b")
            depth -= 1
        elif instruction.mnemonic != "fence":
            operands = [_spell(operand, names) for operand in instruction.operands]
            if instruction.mnemonic != "mov" or operands[0] != operands[1]:
                lines.append(f"{instruction.mnemonic} {', '.join(operands)}")
    if slots:
        lines = [f"sub sp, #{4 * slots}", *lines, f"add sp, #{4 * slots}"]
    highest = max((int(name[1:]) for name in names.values() if name.startswith("s")), default=0)
    if highest >= _FIRST_SAVED_FLOAT:
        saved_floats = f"{{s{_FIRST_SAVED_FLOAT}-s{highest | 1}}}"
        lines = [f"vpush {saved_floats}", *lines, f"vpop {saved_floats}"]
    if saved := [name for name in _SAVED if name in names.values()]:
        kept = [name for name in saved if name != "lr"]
        return [f"push {{{', '.join([*kept, 'lr'])}}}", *lines, f"pop {{{', '.join([*kept, 'pc'])}}}"]
    return [*lines, "bx lr"]
