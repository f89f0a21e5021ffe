"""From a PyTorch module to ONNX."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from onnx import load_model_from_string
from torch.utils._pytree import tree_leaves

from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.frontends.batching import Runtime, output_batch_axis, require_repeatable
from edgegait.frontends.messages import quietly, summary
from edgegait.frontends.onnx import onnx_runtime
from edgegait.ir import Shape

_TRACED_OPSET = 20


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. The module is the caller's, so each part gets its own mode back."""
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}  # Frozen ones have none.
    try:
        for part in modes:
            part.training = False
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def torch_runtime(module: torch.nn.Module) -> Runtime:
    def run(x: np.ndarray) -> np.ndarray:
        with _evaluating(module), torch.no_grad():
            return tree_leaves(module(_tensor(module, x)))[0].cpu().numpy()

    return run


def _tensor(module: torch.nn.Module, x: np.ndarray) -> torch.Tensor:
    """Of the module's own type, on its own device."""
    weights = (tensor for tensor in module.parameters() if tensor.is_floating_point())
    return torch.tensor(x).to(next(weights, torch.empty(0)))


def _counts_samples(runtime: Runtime, sample: Shape, axis: int) -> bool:
    with suppress(Exception):
        return output_batch_axis(runtime, (*sample[:axis], 2, *sample[axis:]), axis) is not None
    return False


def export(module: torch.nn.Module, input_shape: Shape) -> bytes:
    """An ONNX model that takes a batch of one sample."""
    runtime, title = torch_runtime(module), type(module).__name__
    # PyTorch's recurrent layers expect [time, batch, channels] unless they are told otherwise.
    is_time_major = any(not getattr(part, "batch_first", True) for part in module.modules())
    is_time_major = (
        is_time_major and not _counts_samples(runtime, input_shape, 0) and _counts_samples(runtime, input_shape, 1)
    )
    x = np.expand_dims(np.random.default_rng(0).standard_normal((4, *input_shape), np.float32), 1 + is_time_major)
    try:
        expected = list(map(runtime, x))
    except Exception as error:
        advice = "The shape is that of one sample, in the model's own order and without a batch axis"
        raise InputError(
            f"{title} cannot run on a sample of shape {list(input_shape)}: {summary(error)}. {advice}"
        ) from error
    require_repeatable(title, runtime, x.shape[1:])
    example = _tensor(module, x[0])
    with _evaluating(module):
        if isinstance(module, torch.jit.ScriptModule):
            with _refusing(title):
                return _trace(module, example)
        with suppress(Exception):  # Tracing is ten times as fast as torch.export, but can be wrong without saying so.
            content = _trace(module, example)
            traced = onnx_runtime(load_model_from_string(content))
            if np.allclose(list(map(traced, x)), expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()):
                return content
        return capture(module, example)


def _trace(module: torch.nn.Module, example: torch.Tensor) -> bytes:
    file: Any = io.BytesIO()
    with quietly(), patch("torch._C._jit_onnx_log"):  # That prints a failing graph to standard output, from C++.
        # A branch on the input's values would be frozen, perhaps one that no random input reveals.
        warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
        torch.onnx.export(module, (example,), file, dynamo=False, opset_version=_TRACED_OPSET)
    return file.getvalue()


def capture(model: torch.nn.Module | torch.export.ExportedProgram, *example: torch.Tensor) -> bytes:
    with _refusing(type(model).__name__), quietly():
        program = torch.onnx.export(model, example, dynamo=True, verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()


@contextmanager
def _refusing(title: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"PyTorch cannot export it: {summary(error)}"
        raise UnsupportedError(
            Refusal(title, "Module", reason, "change it until torch.onnx.export succeeds")
        ) from error
