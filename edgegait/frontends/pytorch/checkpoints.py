"""Weights that were saved without their model, and the class that gives them one."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from edgegait.errors import InputError
from edgegait.frontends.messages import summary

_USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.")  # DataParallel's, torch.compile's and Lightning's.


def weights(content: Any) -> dict[str, torch.Tensor] | None:
    """A state dict, alone or inside a checkpoint beside an optimizer and an epoch."""

    def is_state(value: Any) -> bool:
        return isinstance(value, Mapping) and len(value) > 0 and all(map(torch.is_tensor, value.values()))

    if is_state(content):
        return dict(content)
    found = {key: value for key, value in content.items() if is_state(value)} if isinstance(content, Mapping) else {}
    usual = [key for key in _USUAL_KEYS if key in found] or list(found)
    if len(usual) > 1 and usual[0] not in _USUAL_KEYS:
        raise InputError(f"it holds several sets of weights ({', '.join(map(str, usual))}); save the one to compile")
    return dict(found[usual[0]]) if usual else None


@contextmanager
def architecture(arch: str) -> Iterator[tuple[ModuleType, str]]:
    """The file of `file.py:Class`, imported as a script beside it would import it, and the text after the colon."""
    name, colon, call = arch.partition(".py:")
    if not colon or not (file := Path(f"{name}.py")).is_file():
        raise InputError(f"--arch {arch} must name a Python file that exists and a class in it, as in model.py:Net")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    module, folder = importlib.util.module_from_spec(spec), str(file.resolve().parent)
    shadowed = sys.modules.get(file.stem)
    sys.path.insert(0, folder)
    sys.modules[file.stem] = module
    try:
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {file} failed: {summary(error)}") from error
        yield module, call
    finally:
        sys.path.remove(folder)
        del sys.modules[file.stem]
        sys.modules.update({file.stem: shadowed} if shadowed else {})


def build(source: ModuleType, call: str, state: dict[str, torch.Tensor]) -> torch.nn.Module:
    """`call` is a class or a function, with literal arguments if it needs any: `Net(6, classes=4)`."""
    try:
        parsed = ast.parse(call if "(" in call else f"{call}()", mode="eval").body
        assert isinstance(parsed, ast.Call), "it is not a name or a call"
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        module = getattr(source, ast.unparse(parsed.func))(*map(ast.literal_eval, parsed.args), **keywords)
        expected = module.state_dict().keys()
    except Exception as error:
        example = f"--arch '{Path(str(source.__file__)).name}:Net(6, classes=4)'"
        raise InputError(f"cannot build {call}: {summary(error)}. Arguments are given as in {example}") from error
    for prefix in _WRAPPERS * 2:
        if state.keys() != expected and all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"its weights do not fit {call}: {summary(error)}") from error
    return module
