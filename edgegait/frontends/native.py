"""edgegait's own model file (.egm): a graph as it is deployed, with its spec.

It is a NumPy .npz: `model` holds a `_Document` as JSON, and each constant is an array named by its tensor's index.
"""

import io
import json
import os
import zipfile
import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter, field_validator

from edgegait.discovery import import_all
from edgegait.errors import CheckError, InputError
from edgegait.frontends import limits
from edgegait.ir import Builder, Graph, Op, Quant, Tensor, constant, evaluate, verify
from edgegait.model import Model
from edgegait.spec import Record, Spec

FORMAT_VERSION = 1
_DAMAGE = OSError, EOFError, zipfile.BadZipFile, zlib.error, MemoryError, LookupError, TypeError, ValueError
_MISFITS = AssertionError, ArithmeticError, NotImplementedError, CheckError


class _Tensor(Record):
    """The graph's input comes first. A tensor that has no operator and is not the first is a constant."""

    name: str
    quant: Quant | None = None
    layer: str = ""
    operator: str = ""
    attributes: dict[str, Any] | None = None
    inputs: tuple[NonNegativeInt, ...] = ()

    @field_validator("quant")
    @classmethod
    def _usable(cls, quant: Quant | None) -> Quant | None:
        if quant and not (min(quant.scales) > 0 and -128 <= quant.zero_point <= 127):
            raise ValueError("a scale or a zero point is impossible")
        return quant


class _Document(Record):
    format_version: Literal[1]
    input_shape: tuple[NonNegativeInt, ...]
    tensors: tuple[_Tensor, ...]  # The graph's output comes last.
    spec: Spec
    notes: tuple[str, ...]


def dump(model: Model, folder: Path) -> bytes:
    """The file's bytes. `folder` is where it will lie, so that it can find the model's data from there."""
    graph, spec = model.graph, model.spec
    entries = {graph.input: _Tensor(name=graph.input.name)}
    for node in graph.nodes:
        entries |= {t: _Tensor(name=t.name, quant=t.quant) for t in node.inputs if t.is_constant}
        places = {tensor: place for place, tensor in enumerate(entries)}
        entries[node.output] = _Tensor(
            name=node.output.name,
            quant=node.output.quant,
            layer=node.name,
            operator=type(node.op).__name__,
            attributes=asdict(node.op),
            inputs=tuple(places[tensor] for tensor in node.inputs),
        )
    if spec.data and model.path:
        path = Path(os.path.relpath((model.path.parent / spec.data.path).resolve(), folder.resolve())).as_posix()
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"path": path})})
    document = _Document(
        format_version=1, input_shape=graph.input.shape, tensors=tuple(entries.values()), spec=spec, notes=model.notes
    )
    text = json.dumps(document.model_dump(), default=np.generic.item)
    arrays: dict[str, Any] = {str(place): t.values for place, t in enumerate(entries) if t.is_constant}
    file = io.BytesIO()
    np.savez_compressed(file, model=np.frombuffer(text.encode(), np.uint8), **arrays)
    return file.getvalue()


def load(path: Path) -> Model:
    try:
        with np.load(path) as arrays:
            fields = json.loads(arrays["model"].tobytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a later version of edgegait; upgrade to open it")
            document = _Document.model_validate(fields)
            graph = _graph(document, arrays)
        limits.check_graph(graph)
        evaluate(graph, np.zeros((1, *graph.input.shape)))  # Only running it shows that types and scales agree.
    except (*_DAMAGE, *_MISFITS) as error:
        raise InputError(f"{path} is not a whole edgegait model file: {error}") from error
    return Model(graph, partial(evaluate, graph), "edgegait", document.spec, path, notes=document.notes)


def _graph(document: _Document, arrays: Any) -> Graph:
    import_all("edgegait.ops")
    operators = _subclasses(Op)
    builder = Builder(document.input_shape, document.tensors[0].name)
    tensors: list[Tensor] = [builder.input]
    for place, entry in enumerate(document.tensors[1:], 1):
        if entry.operator:
            op = TypeAdapter(operators[entry.operator]).validate_python(entry.attributes)
            inputs = (tensors[index] for index in entry.inputs)
            tensors.append(builder.add(op, *inputs, name=entry.layer, output_name=entry.name, quant=entry.quant))
        else:
            tensors.append(constant(entry.name, arrays[str(place)], entry.quant))
    return verify(builder.finish(tensors[-1]))


def _subclasses(base: type[Op]) -> dict[str, type[Op]]:
    found = {base.__name__: base}
    for child in base.__subclasses__():
        found |= _subclasses(child)
    return found
