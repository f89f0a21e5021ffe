"""The user's own application, as memory that a model cannot have."""

from pathlib import Path

from elftools.common.exceptions import ELFError

from edgegait.device.elf import Elf
from edgegait.device.target import Reserved
from edgegait.errors import InputError

_MAX_BYTES = 256 << 20  # Debugging information can be a hundred times the code.


def read_firmware(path: Path, model_name: str) -> Reserved:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than 256 MiB, so it is not a microcontroller's firmware")
        elf = Elf.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or 'it is damaged'}") from error
    except (ELFError, ValueError, OverflowError, AssertionError, MemoryError) as error:
        raise InputError(f"{path} is not a whole ELF file; --firmware takes the .elf, not a .bin or .hex") from error
    if elf.machine != "EM_ARM" or not elf.is_linked or not elf.flash_bytes:
        raise InputError(f"{path} is not linked firmware for an Arm Cortex-M")
    if {f"{model_name}_predict", f"{model_name}_invoke"} & elf.symbols.keys():
        raise InputError(f"{path} already holds {model_name}, which would count twice; build it without the model")
    # Linker scripts commonly give the heap all the RAM that nothing else takes.
    heap_bytes = sum(section.size_bytes for section in elf.sections if section.name == ".heap")
    return Reserved(name="Your firmware", flash=elf.flash_bytes, ram=elf.ram_bytes - heap_bytes, source=path.name)
