"""Finding models from files, folders and globs, and giving each a folder name of its own."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from natsort import natsorted

from edgegait.errors import InputError
from edgegait.frontends import is_model
from edgegait.pipeline.output import MANIFEST

_MAX_FOLDER_CHARACTERS = 60


def find_models(pattern: str, folder: Path, out: Path | None = None) -> list[Path]:
    """As the pattern spells them, relative to `folder`. What edgegait wrote inside `out` is not a model."""
    if os.path.lexists(folder / pattern):
        matches = [pattern]
    else:
        matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    if not matches:
        raise InputError(f"nothing matches {pattern}")
    found = dict.fromkeys(model for match in matches for model in _walk(Path(match), folder))
    if out:
        results = out.resolve()
        homes = {path: (folder / path).parent.resolve() for path in found}
        found = {p: None for p, home in homes.items() if not (results in home.parents and (home / MANIFEST).exists())}
    return natsorted(found, key=Path.as_posix)


def _walk(path: Path, folder: Path) -> Iterator[Path]:
    try:
        if is_model(folder / path):
            yield path
        elif (folder / path).is_dir():
            for child in (folder / path).iterdir():
                is_loop = child.is_symlink() and child.resolve() in (above.resolve() for above in child.parents)
                if not child.name.startswith((".", "__MACOSX")) and not is_loop:
                    yield from _walk(path / child.name, folder)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def folder_names(models: Sequence[Path]) -> list[str]:
    """A model's name alone where that is enough, and else with its folder and suffix. No two differ only in case."""
    stems = Counter(_slug(model.stem).casefold() for model in models)
    names: dict[str, str] = {}
    for model in models:
        name = _slug(model.stem if stems[_slug(model.stem).casefold()] == 1 else f"{model.parent.name}-{model.name}")
        name = next(new for n in count(1) if (new := name if n == 1 else f"{name}-{n}").casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())


def _slug(text: str) -> str:
    """Without dots, so that it cannot be the name of a summary."""
    return "-".join(re.findall(r"\w+", text))[-_MAX_FOLDER_CHARACTERS:].lstrip("-") or "model"
