"""What a linked Cortex-M binary holds."""

import io
from dataclasses import dataclass
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


class Symbol(NamedTuple):
    address: int
    size_bytes: int


class Section(NamedTuple):
    name: str
    address: int
    size_bytes: int
    contents: bytes  # Empty for one that starts as zeros.
    is_writable: bool
    is_code: bool


@dataclass(frozen=True)
class Elf:
    image: bytes  # The file itself.
    machine: str
    is_linked: bool
    sections: tuple[Section, ...]  # Those that take memory on the chip.
    symbols: dict[str, Symbol]

    @classmethod
    def parse(cls, image: bytes) -> "Elf":
        file = ELFFile(io.BytesIO(image))
        sections = tuple(
            Section(
                section.name,
                section["sh_addr"],
                section["sh_size"],
                b"" if section["sh_type"] == "SHT_NOBITS" else section.data(),
                bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE),
                bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR),
            )
            for section in file.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
        )
        symbols = {}
        for table in filter(lambda section: isinstance(section, SymbolTableSection), file.iter_sections()):
            for symbol in table.iter_symbols():  # type: ignore[attr-defined]
                if (kind := symbol["st_info"]["type"]) in ("STT_FUNC", "STT_OBJECT"):
                    # Bit 0 of a function's address marks Thumb code, and GCC names a specialised copy f.constprop.0.
                    address = symbol["st_value"] & ~(kind == "STT_FUNC")
                    symbols[symbol.name] = Symbol(address, symbol["st_size"])
                    symbols.setdefault(symbol.name.partition(".")[0], symbols[symbol.name])
        return cls(image, file["e_machine"], file["e_type"] == "ET_EXEC", sections, symbols)

    @property
    def flash_bytes(self) -> int:
        """Code, constants and the first values of variables."""
        return sum(len(section.contents) for section in self.sections)

    @property
    def code_bytes(self) -> int:
        return sum(section.size_bytes for section in self.sections if section.is_code)

    @property
    def ram_bytes(self) -> int:
        """Variables, without any stack."""
        return sum(section.size_bytes for section in self.sections if section.is_writable)
