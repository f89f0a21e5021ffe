"""Writing files so that a failed or interrupted run leaves earlier output whole."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from edgegait.errors import InputError


def write_all(contents: Mapping[Path, str | bytes]) -> None:
    """Write every file beside its destination first, and rename them only once all are complete."""
    try:
        with ExitStack() as cleanup:
            staged = {}
            for path, content in contents.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".edgegait-", dir=path.parent))
                staged[path] = Path(folder, path.name)
                staged[path].write_bytes(content.encode() if isinstance(content, str) else content)
            for path, complete in staged.items():
                complete.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
