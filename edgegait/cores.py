"""The processors that code is planned for, built for, emulated as and timed on."""

from dataclasses import dataclass, replace
from typing import Literal

CoreName = Literal["cortex-m4f", "cortex-m33"]
InstructionSet = Literal["dsp", "fpu"]  # Beyond Thumb-2.


@dataclass(frozen=True)
class Core:
    instruction_sets: frozenset[InstructionSet]
    gcc_flags: tuple[str, ...]
    zig_cpu: str
    emulator_model: str  # Unicorn's name.
    timing: str  # The module of edgegait.device.timing that has its rules.
    # Whether a load or a multiply takes one cycle, and its result one more. If not, a run of n loads takes n + 1.
    has_late_results: bool

    @property
    def portable(self) -> "Core":
        """The same processor, for code with no assembly."""
        return replace(self, instruction_sets=frozenset())


CORTEX_M4 = Core(
    instruction_sets=frozenset({"dsp", "fpu"}),
    gcc_flags=("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=softfp", "-mfpu=fpv4-sp-d16"),
    zig_cpu="cortex_m4+vfp4d16sp",
    emulator_model="CORTEX_M4",
    timing="cortex_m4",
    has_late_results=False,
)
CORTEX_M33 = Core(
    instruction_sets=frozenset({"dsp", "fpu"}),
    gcc_flags=("-mcpu=cortex-m33", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"),
    zig_cpu="cortex_m33+dsp+fp_armv8d16sp",
    emulator_model="CORTEX_M33",
    timing="cortex_m33",
    has_late_results=True,
)
CORES: dict[CoreName, Core] = {"cortex-m4f": CORTEX_M4, "cortex-m33": CORTEX_M33}

# On a core with late results, by the starts of their mnemonics.
MULTIPLY_ACCUMULATES = ("mla", "mls", "smla", "smls", "smmla", "smmls", "umla", "umaal")
EXTEND_AND_ADDS = ("sxta", "uxta")
LATE_RESULTS = (
    *MULTIPLY_ACCUMULATES,
    *EXTEND_AND_ADDS,
    *("ldr", "mul", "smu", "smmul", "umull", "pkh", "ssat", "usat", "usad", "q", "uq", "sh", "uh"),
    *("sadd", "ssub", "sasx", "ssax", "uadd", "usub", "uasx", "usax"),
)
