"""The PyTorch front end, which goes through ONNX."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edgegait.frontends import onnx
from edgegait.frontends.pytorch.exporting import export, run
from edgegait.ir import Shape
from edgegait.model import Model
from edgegait.spec import Spec

_BUNDLE_VERSION = 1


def bundle(onnx_bytes: bytes, state_dict: dict[str, Any], spec: Spec) -> bytes:
    file = io.BytesIO()
    graph = torch.frombuffer(bytearray(onnx_bytes), dtype=torch.uint8)
    torch.save(
        {"edgegait": _BUNDLE_VERSION, "spec": spec.model_dump_json(), "onnx": graph, "state_dict": state_dict}, file
    )
    return file.getvalue()


def from_module(module: torch.nn.Module, input_shape: Shape) -> Model:
    graph = onnx.to_graph(export(module, input_shape))
    return Model(graph, lambda x: run(module, x).reshape(len(x), *graph.output.shape), "PyTorch")


def load(path: Path, *, trust: bool, arch: str | None, input_shape: Shape | None) -> Model:
    content = torch.load(path, weights_only=True)
    model = onnx.to_model(content["onnx"].numpy().tobytes())
    return replace(model, origin="PyTorch", spec=Spec.model_validate_json(content["spec"]))
