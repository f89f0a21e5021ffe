"""From a PyTorch module to ONNX."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.frontends import onnx
from edgegait.frontends.emitter import STATEFUL
from edgegait.ir import Shape

_TRACED_OPSET = 20


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. The module is the caller's, so each part gets its own mode back."""
    modes = {part: part.training for part in module.modules()}
    try:
        for part in modes:
            part.training = False
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def run(module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    with evaluating(module), torch.no_grad():
        return np.stack([module(torch.tensor(sample[None], dtype=torch.float32)).numpy() for sample in x])


def export(module: torch.nn.Module, input_shape: Shape) -> bytes:
    """An ONNX model that takes a batch of one sample."""
    x = np.random.default_rng(0).standard_normal((4, *input_shape), np.float32)
    expected, example = run(module, x), torch.from_numpy(x[:1])
    with evaluating(module), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Tracing is ten times as fast, but it can be wrong without saying so.
        with suppress(Exception):
            content = _trace(module, example)
            if np.allclose(onnx.to_model(content).source(x).ravel(), expected.ravel(), rtol=1e-3, atol=1e-4):
                return content
        return capture(module, example)


def _trace(module: torch.nn.Module, example: torch.Tensor) -> bytes:
    file = io.BytesIO()
    torch.onnx.export(module, (example,), file, dynamo=False, opset_version=_TRACED_OPSET)
    return file.getvalue()


def capture(module: Any, example: torch.Tensor) -> bytes:
    program = torch.onnx.export(module, (example,), dynamo=True, verbose=False)
    return program.model_proto.SerializeToString()
