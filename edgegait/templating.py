"""Keeping compiled templates in `__pycache__`, as Python keeps compiled modules."""

from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class TemplateCache(jinja2.FileSystemBytecodeCache):
    """For the environment that `module_file` sets up. A change to that file or to Jinja compiles all again."""

    def __init__(self, module_file: str) -> None:
        super().__init__(str(Path(module_file).with_name("__pycache__")))
        self._settings = jinja2.__version__ + Path(module_file).read_text(encoding="utf-8")

    def get_source_checksum(self, source: str) -> str:
        return super().get_source_checksum(self._settings + source)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):  # The package may be read-only.
            super().dump_bytecode(bucket)
