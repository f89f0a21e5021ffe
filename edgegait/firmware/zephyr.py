"""A Zephyr module that is also a plain CMake library."""

from edgegait.backends.c.program import Program
from edgegait.firmware.sources import Files, library, render
from edgegait.model import Model

_BUILD_FILES = {"CMakeLists.txt": "CMakeLists.txt", "zephyr/module.yml": "module.yml", "zephyr/Kconfig": "Kconfig"}


def write(model: Model, program: Program) -> tuple[Files, str]:
    """The files, and what the report says of them."""
    sources = library(model, program)
    files = {f"{'src' if path.endswith('.c') else 'include'}/{path}": content for path, content in sources.items()}
    option = f"EDGEGAIT_{program.name.upper()}"
    files |= {path: render(f"zephyr/{source}", model, program, option=option) for path, source in _BUILD_FILES.items()}
    remark = "A module with the same C, which is also a plain CMake library."
    return {f"zephyr/{program.name}/{path}": content for path, content in files.items()}, remark
