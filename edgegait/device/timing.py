"""The cycle model: what a run of Cortex-M4 instructions costs with no wait states."""

from typing import NamedTuple

import capstone
from capstone import CsInsn, arm

BRANCH_REFILL_CYCLES = 2  # On top of the instruction's own cycle, when execution does not fall through.

_LOADS = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr"}
_STORES = {"str", "strb", "strh", "vstr"}
_PUSHES = {"push", "vpush"}
_MULTIPLE = {"ldm", "ldmdb", "stm", "stmdb", "vldmia", "vldmdb", "vstmia", "vstmdb", "pop", "vpop", *_PUSHES}
_LATE_RESULT = {"vadd", "vsub", "vmul", "vnmul", "vcvt", "vcvtr"}
_FIXED_CYCLES = {
    **dict.fromkeys(["sdiv", "udiv"], 7),  # From 2 to 12, by the operands.
    **dict.fromkeys(["ldrd", "strd"], 3),
    **dict.fromkeys(["vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"], 3),
    **dict.fromkeys(["vdiv", "vsqrt"], 14),
    **dict.fromkeys(["tbb", "tbh"], 4),
}

_decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_decoder.detail = True


class Block(NamedTuple):
    cycles: int
    stack_bytes: int  # How far it moves the stack pointer down, whether or not it writes there.
    has_conditionals: bool


class _Instruction(NamedTuple):
    name: str  # Without condition, width or type.
    registers: list[int]  # The operands that are plain registers, in order.
    words: int  # What those hold, without the base of a load or store multiple.
    address_registers: set[int]
    has_index: bool
    stack_bytes: int


def _decode(instruction: CsInsn) -> _Instruction:
    name, operands = instruction.insn_name(), instruction.operands
    registers = [operand.reg for operand in operands if operand.type == arm.ARM_OP_REG]
    address = next((operand.mem for operand in operands if operand.type == arm.ARM_OP_MEM), None)
    moved = registers[1:] if name in _MULTIPLE and "push" not in name and "pop" not in name else registers
    words = sum(2 if arm.ARM_REG_D0 <= register <= arm.ARM_REG_D31 else 1 for register in moved)
    stack_bytes = 0
    if name in _PUSHES:
        stack_bytes = 4 * words
    elif name in ("sub", "subw") and registers[0] == arm.ARM_REG_SP and operands[-1].type == arm.ARM_OP_IMM:
        stack_bytes = operands[-1].imm
    elif address and address.base == arm.ARM_REG_SP and instruction.writeback:
        stack_bytes = max(0, -address.disp)
    address_registers = {address.base, address.index} if address else set()
    return _Instruction(name, registers, words, address_registers, bool(address and address.index), stack_bytes)


def _cycles(previous: _Instruction | None, this: _Instruction) -> int:
    if this.name in _LOADS:
        is_pipelined = previous and previous.name in _LOADS and previous.registers[0] not in this.address_registers
        return 3 if this.registers[0] == arm.ARM_REG_PC else 1 if is_pipelined else 2
    if this.name in _MULTIPLE:
        return 1 + this.words
    if this.name in _STORES:
        own, sources = 1 + this.has_index, this.registers
    else:
        own = 2 if this.name == "vmov" and len(this.registers) > 2 else _FIXED_CYCLES.get(this.name, 1)
        sources = this.registers[1:]
    waits = previous is not None and previous.name in _LATE_RESULT and previous.registers[0] in sources
    return own + waits


def block(code: bytes, address: int) -> Block:
    """The cost of instructions that run one after another."""
    instructions = [_decode(instruction) for instruction in _decoder.disasm(code, address)]
    cycles = sum(map(_cycles, [None, *instructions], instructions))
    stack_bytes = sum(instruction.stack_bytes for instruction in instructions)
    return Block(cycles, stack_bytes, any(instruction.name == "it" for instruction in instructions))
