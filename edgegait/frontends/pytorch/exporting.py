"""From a PyTorch module to ONNX."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from onnx import load_model_from_string

from edgegait.errors import Refusal, UnsupportedError
from edgegait.frontends.batching import Input, require_repeatable
from edgegait.frontends.messages import quietly, summary
from edgegait.frontends.onnx.runtime import onnx_runtime
from edgegait.frontends.pytorch import arguments
from edgegait.frontends.pytorch.arguments import Call, evaluating, tensor_for
from edgegait.frontends.request import Request
from edgegait.ir import Shape

_TRACED_OPSET = 20


def export(module: torch.nn.Module, input_shape: Shape) -> bytes:
    """An ONNX model that takes a batch of one sample."""
    call, inputs, _ = arguments.find(module, Request.of(input_shape=input_shape))
    return export_call(call, inputs)


def export_call(call: Call, inputs: Sequence[Input]) -> bytes:
    """Its ports have the call's names. What a TorchScript program has fixed is still among its inputs."""
    module, title, random = call.module, type(call.module).__name__, np.random.default_rng(0)
    require_repeatable(title, call, inputs)
    examples = [[each.example(random) for each in inputs] for _ in range(4)]
    expected, tensors = [call.outputs(x) for x in examples], [tensor_for(module, x) for x in examples[0]]
    names = {"input_names": [each.name for each in inputs], "output_names": list(expected[0])}
    with evaluating(module):
        if isinstance(module, torch.jit.ScriptModule):
            with _refusing(title):
                return _trace(module, call.arguments(tensors), names | {"input_names": list(call.paths)})
        with suppress(Exception):  # Tracing is ten times as fast as torch.export, but can be wrong without saying so.
            with _flattened(call):
                content = _trace(module, tuple(tensors), names)
            if _computes(content, names["input_names"], examples, expected):
                return content
        with _flattened(call):
            return capture(module, *tensors, **names)


def _flattened(call: Call) -> Any:
    """The module takes only the tensors for a while. One wrapped around it would change the names of its layers."""
    if not call.fixed and all(len(path) == 1 for path in call.paths.values()):
        return nullcontext()
    forward = call.module.forward
    return patch.object(call.module, "forward", lambda *tensors: forward(*call.arguments(tensors)))


def _computes(content: bytes, names: list[str], examples: list[list[np.ndarray]], expected: list[Any]) -> bool:
    proto = load_model_from_string(content)
    read = [names.index(value.name) for value in proto.graph.input]
    traced = onnx_runtime(proto)
    for x, outputs in zip(examples, expected, strict=True):
        for found, wanted in zip(traced([x[number] for number in read]), outputs.values(), strict=True):
            if not np.allclose(found, wanted, rtol=1e-3, atol=1e-4 * np.abs(wanted).max()):
                return False
    return True


def _trace(module: torch.nn.Module, example: tuple[Any, ...], names: dict[str, Any]) -> bytes:
    file: Any = io.BytesIO()
    with quietly(), patch("torch._C._jit_onnx_log"):  # That prints a failing graph to standard output, from C++.
        # A branch on the input's values would be frozen, perhaps one that no random input reveals.
        warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
        warnings.filterwarnings("ignore", "Using len to get tensor shape")  # Shapes are fixed anyway.
        torch.onnx.export(module, example, file, dynamo=False, opset_version=_TRACED_OPSET, **names)
    return file.getvalue()


def capture(model: torch.nn.Module | torch.export.ExportedProgram, *example: torch.Tensor, **names: Any) -> bytes:
    with _refusing(type(model).__name__), quietly():
        if any("weight_hr_l" in name for name, _ in model.named_parameters()):
            # The exporter would drop an LSTM's projection, which ONNX lacks, so its steps are written out.
            model = torch.export.export(model, example) if isinstance(model, torch.nn.Module) else model
            model = model.run_decompositions()
        program = torch.onnx.export(model, example, dynamo=True, verbose=False, **names)
    assert program is not None
    return program.model_proto.SerializeToString()


@contextmanager
def _refusing(title: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"PyTorch cannot export it: {summary(error)}"
        raise UnsupportedError(
            Refusal(title, "Module", reason, "if it branches on a tensor's values, choose with torch.where")
        ) from error
