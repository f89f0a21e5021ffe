"""The PyTorch front end, which goes through ONNX."""

import argparse
import hashlib
import io
import pickle
import re
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy._core import multiarray
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils._pytree import tree_unflatten

from edgegait.errors import InputError
from edgegait.frontends import boundary, limits, onnx
from edgegait.frontends.batching import Input, require_repeatable
from edgegait.frontends.messages import NEEDS_TRUST, quietly, summary
from edgegait.frontends.onnx import reading
from edgegait.frontends.pytorch import archive, arguments, checkpoints
from edgegait.frontends.pytorch.exporting import capture, export, export_call
from edgegait.frontends.request import Request
from edgegait.model import Model
from edgegait.spec import Spec
from edgegait.stored import egm, version1

__all__ = ["bundle", "export", "from_module", "from_program", "load"]

BUNDLE_VERSION = 2
# Plain data that training scripts save beside the weights, such as the best score and the arguments.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(code)) for code in "?ilqfdU"),
    *(
        (getattr(multiarray, name), f"{package}.multiarray.{name}")
        for name in ("scalar", "_reconstruct")
        for package in ("numpy.core", "numpy._core")
    ),
]


def bundle(onnx_bytes: bytes, state_dict: Mapping[str, Any], calibrated: Model) -> bytes:
    """A .pt file that holds its own graph, so that opening it needs neither its class nor trust."""
    exported, graph = (
        torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in (onnx_bytes, egm.dump(calibrated))
    )
    content = {"edgegait": BUNDLE_VERSION, "spec": calibrated.spec.model_dump_json(), "state_dict": state_dict}
    torch.save(content | {"onnx": exported, "graph": graph, "sha256": _digest(exported, graph)}, file := io.BytesIO())
    return file.getvalue()


def _digest(*parts: torch.Tensor) -> str:
    return hashlib.sha256(b"".join(part.numpy().tobytes() for part in parts)).hexdigest()


def _unbundle(content: Mapping[str, Any]) -> Model:
    """The ONNX model is what the stored graph is compared with."""
    if content["edgegait"] > BUNDLE_VERSION:
        raise InputError("it was written by a later version of edgegait; upgrade to open it")
    if "sha256" in content and content["sha256"] != _digest(content["onnx"], content["graph"]):
        raise InputError("it is damaged: its model has changed since edgegait wrote it")
    model = onnx.to_model(content["onnx"].numpy().tobytes())
    model = replace(model, origin="PyTorch", spec=Spec.model_validate_json(content["spec"]))
    if content["edgegait"] == 1:
        return version1.with_calibration(model, content["spec"])
    stored = egm.load(content["graph"].numpy().tobytes(), limits.check_graph)
    return replace(model, graph=stored.graph, calibration=stored.calibration)


def from_module(module: torch.nn.Module, request: Request) -> Model:
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    for name, tensor in module.named_parameters():
        if not torch.nn.parameter.is_lazy(tensor):
            limits.check_shape(name, tensor.shape)
            limits.check_finite(name, tensor.detach().float().cpu().numpy())
    call, inputs, request = arguments.find(module, request)
    return replace(onnx.from_proto(reading.parse(export_call(call, inputs)), request, call, inputs), origin="PyTorch")


def from_program(program: torch.export.ExportedProgram, request: Request) -> Model:
    """Its signature holds the numbers that it was exported with, and the tuples that its tensors lie in."""
    with quietly():
        module = program.module(check_guards=False)
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    count = sum(
        isinstance(spec.arg, TensorArgument) for spec in program.graph_signature.output_specs if _is_users(spec)
    )
    numbered = tree_unflatten([torch.empty(0)] * program.call_spec.out_spec.num_leaves, program.call_spec.out_spec)
    names = list(arguments.named_outputs(numbered))
    proto = reading.parse(capture(program, output_names=names if len(names) == count else None))

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = (arguments.tensor_for(module, x) for x in arrays)
        leaves = [spec.value if isinstance(spec, ConstantArgument) else next(given) for spec in specs]
        positional, keywords = tree_unflatten(leaves, program.call_spec.in_spec)
        with torch.no_grad():
            return [y.cpu().numpy() for y in arguments.named_outputs(module(*positional, **keywords)).values()]

    model = onnx.from_proto(proto, request, run)
    zeros = model.graph.zeros()
    require_repeatable(
        "model", lambda arrays: [model.source(arrays[0].astype(np.float32))], [Input(zeros.shape, 0, dtype="int8")]
    )
    return replace(model, origin="PyTorch")


def _is_users(spec: Any) -> bool:
    return spec.kind is OutputKind.USER_OUTPUT


def load(path: Path, request: Request, *, trust: bool = False, arch: str | None = None) -> Model:
    members = {name.rpartition("/")[2] for name in _members(path)}
    if members & {"archive_format", "serialized_exported_program.json"}:
        with quietly():
            program = archive.load(path, trust)
        return from_program(program, request)
    if "constants.pkl" in members:
        if not trust:
            raise InputError(f"it is a TorchScript program, {NEEDS_TRUST}")
        with quietly():
            module = torch.jit.load(path, map_location="cpu")
        return from_module(module, request)
    with checkpoints.architecture(arch) if arch else nullcontext((None, "")) as (source, call):
        content = _unpickle(path, trust, source)
        if isinstance(content, Mapping) and "edgegait" in content:
            return boundary.as_requested(_unbundle(content), request)
        values = content.values() if isinstance(content, Mapping) else [content]
        if modules := [value for value in values if isinstance(value, torch.nn.Module)]:
            return from_module(modules[0], request)
        if not (state := checkpoints.weights(content)):
            raise InputError("it holds neither a model nor weights")
        if source is None:
            shape = ",".join(map(str, next(iter(request.unnamed_shapes), (100, 6))))
            command = f"edgegait compile {shlex.quote(str(path))} --arch model.py:Net --input-shape {shape}"
            raise InputError(f"{path} holds weights but no model. Name the class, and one sample's shape:\n  {command}")
        return from_module(checkpoints.build(source, call, state), request)


def _members(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as file:
        if damaged := file.testzip():  # PyTorch ignores checksums, and would read changed weights.
            raise InputError(f"it is damaged: {damaged} fails its checksum")
        return file.namelist()


def _unpickle(path: Path, trust: bool, source: Any) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            """A class that a training script defined is looked for in the file given to --arch."""
            is_local = module == "__main__" and hasattr(source, name)
            return getattr(source, name) if is_local else super().find_class(module, name)

    try:
        with quietly(), torch.serialization.safe_globals(_PLAIN_DATA):
            if not trust:
                return torch.load(path, map_location="cpu", weights_only=True)
            reader = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
            return torch.load(path, map_location="cpu", weights_only=False, pickle_module=reader)
    except pickle.UnpicklingError as error:
        if needed := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(f"it is a pickle that uses {needed[1]}, {NEEDS_TRUST}") from error
        raise InputError("it is not a PyTorch file, or it is damaged") from error
    except (ModuleNotFoundError, AttributeError) as error:
        advice = "pass the file that defines it, as in --arch model.py:Net"
        raise InputError(f"it needs a class that cannot be found ({summary(error)}); {advice}") from error
