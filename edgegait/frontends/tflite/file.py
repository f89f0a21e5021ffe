"""A TFLite file as plain records, with its indices, shapes and scales checked."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgegait.errors import InputError
from edgegait.frontends import limits
from edgegait.ir import Quant, Shape
from edgegait.ops.common import Pads
from edgegait.runtimes.conventions import DTYPES, OPERATORS

_MOST_TENSORS_PER_OPERATOR = 24
_STORED_PLAINLY = {"float16", "float32", "int8", "uint8", "int16", "int32", "int64", "bool"}


@dataclass(frozen=True, eq=False)
class Slot:
    """One of the file's tensors. Unlike the IR's, its shape may start with a batch axis."""

    index: int
    name: str
    shape: Shape
    dtype: str
    quant: Quant | None
    quantized_axis: int
    data: np.ndarray | None
    is_constant: bool  # Even if packed in a way that leaves `data` empty.
    is_variable: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dequantize(self, values: np.ndarray) -> np.ndarray:
        if self.quant is None:
            return values.astype(np.float32)
        if len(self.quant.scales) == 1:
            return self.quant.dequantize(values)
        return self.quant.dequantize(values.swapaxes(0, self.quantized_axis)).swapaxes(0, self.quantized_axis)


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    inputs: tuple[Slot | None, ...]
    outputs: tuple[Slot, ...]
    options: Any  # For a custom operator, a FlexBuffer.
    pads: Pads | None = None  # Of a convolution, in place of the padding in its options.


@dataclass(frozen=True)
class Subgraph:
    slots: tuple[Slot, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]


@dataclass(frozen=True)
class File(Subgraph):
    """The main subgraph, and all else."""

    content: bytes
    subgraphs: dict[int, Subgraph]  # The others: branches, loops, and what initialises variables.
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    metadata: dict[str, bytes]
    is_rewritten: bool = False  # Its operators and shapes are no longer those in `content`.

    def zeros(self) -> list[np.ndarray]:
        """One sample, as a runtime takes it."""
        return [np.zeros((1, slot.size), slot.dtype) for slot in self.inputs]


def parse(content: bytes) -> File:
    if content[4:8] != b"TFL3":
        raise InputError("it is not a TFLite file")
    try:
        return _parse(content)
    except InputError:
        raise
    except Exception as error:  # FlatBuffers' Python reader has no verifier, and fails in many ways.
        raise InputError("the TFLite file is truncated or corrupt") from error


def _parse(content: bytes) -> File:
    root = schema.Model.GetRootAs(content)
    limits.check_node_count(root.SubgraphsLength())
    unread = [root.Subgraphs(number) for number in range(root.SubgraphsLength())]
    sizes = (max(each.OperatorsLength(), each.TensorsLength() // _MOST_TENSORS_PER_OPERATOR) for each in unread)
    limits.check_node_count(sum(sizes))
    model = schema.ModelT.InitFromPackedBuf(content)
    for source in (model.subgraphs[0].tensors[index] for index in model.subgraphs[0].inputs):
        if -1 in _integers(source.shapeSignature)[1:]:
            raise InputError(f"its input has the open shape {source.shapeSignature}; convert it with a fixed one")
    buffers = [_buffer(content, buffer) for buffer in model.buffers]
    kinds = dict(enumerate(map(_kind, model.operatorCodes or ())))
    main, *others = (_subgraph(graph, kinds, buffers) for graph in model.subgraphs)
    signature = next((each for each in model.signatureDefs or () if not each.subgraphIndex), schema.SignatureDefT())
    return File(
        **vars(main),
        content=content,
        subgraphs=dict(enumerate(others, 1)),
        input_names=_port_names(main.inputs, signature.inputs),
        output_names=_port_names(main.outputs, signature.outputs),
        metadata={_text(entry.name): bytes(buffers[entry.buffer]) for entry in model.metadata or ()},
    )


def _subgraph(graph: Any, kinds: dict[int, str], buffers: list[memoryview]) -> Subgraph:
    slots = {index: _slot(index, tensor, buffers[tensor.buffer]) for index, tensor in enumerate(graph.tensors or ())}
    operators = tuple(
        Operator(
            kinds[operator.opcodeIndex],
            tuple(None if index == -1 else slots[index] for index in _integers(operator.inputs)),
            tuple(slots[index] for index in _integers(operator.outputs)),
            operator.builtinOptions if operator.customOptions is None else bytes(operator.customOptions),
        )
        for operator in graph.operators or ()
    )
    inputs, outputs = (tuple(slots[index] for index in _integers(edge)) for edge in (graph.inputs, graph.outputs))
    return Subgraph(tuple(slots.values()), operators, inputs, outputs)


def _port_names(slots: tuple[Slot, ...], signature: Any) -> tuple[str, ...]:
    """A signature has the names that the model's author gave. Those of tensors are the converter's."""
    names = {entry.tensorIndex: _text(entry.name) for entry in signature or ()}
    return tuple(names.get(slot.index) or slot.name for slot in slots)


def _integers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(map(int, vector))


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _buffer(content: bytes, buffer: Any) -> memoryview:
    if buffer.offset > 1:  # Newer writers may append the data after the FlatBuffer.
        return memoryview(content)[buffer.offset : buffer.offset + buffer.size]
    return memoryview(b"" if buffer.data is None else buffer.data)


def _kind(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return f"CUSTOM {_text(code.customCode)}" if code.customCode else OPERATORS.get(number, f"operator {number}")


def _slot(index: int, tensor: Any, stored: memoryview) -> Slot:
    name, shape, dtype = _text(tensor.name) or f"tensor_{index}", _integers(tensor.shape), DTYPES[tensor.type]
    limits.check_shape(f"tensor {name}", shape)
    slot = Slot(index, name, shape, dtype, None, 0, None, bool(stored), bool(tensor.isVariable))
    if stored and dtype == "int4":  # Two to a byte, the first in the low bits.
        packed, dtype = np.frombuffer(stored, np.int8), "int8"
        slot, stored = replace(slot, dtype=dtype), np.column_stack([packed << 4 >> 4, packed >> 4]).ravel().data
    if stored and dtype in _STORED_PLAINLY and tensor.sparsity is None:
        if len(stored) < slot.size * np.dtype(dtype).itemsize:
            raise InputError(f"tensor {name} holds too few bytes for its shape {shape}")
        slot = replace(slot, data=np.frombuffer(stored, dtype, slot.size).reshape(shape))
    parameters = tensor.quantization
    if "int" not in dtype or parameters is None or parameters.scale is None or not len(parameters.scale):
        return slot
    if not (zero_points := set(_integers(parameters.zeroPoint))):
        raise InputError(f"tensor {name} has a scale but no zero point, and TFLite Micro would ignore the scale")
    return _with_quantization(slot, parameters.scale, zero_points, parameters)


def _with_quantization(slot: Slot, scales: np.ndarray, zero_points: set[int], parameters: Any) -> Slot:
    # Old converters give a bias the axis of its weights.
    axis = parameters.quantizedDimension if len(slot.shape) > 1 else 0
    if not np.all(np.isfinite(scales) & (scales >= 0 if slot.is_constant else scales > 0)):
        raise InputError(f"tensor {slot.name} has a scale that is not a positive number")
    if len(scales) > 1 and (not slot.is_constant or len(scales) != slot.shape[axis] or len(zero_points) > 1):
        raise InputError(f"the scales and zero points of tensor {slot.name} do not fit its shape")
    if slot.dtype in ("int8", "int16") and not np.iinfo(slot.dtype).min <= min(zero_points) <= np.iinfo(slot.dtype).max:
        raise InputError(f"tensor {slot.name} has a zero point outside {slot.dtype}")
    return replace(slot, quant=Quant.of(scales, zero_points.pop(), slot.dtype), quantized_axis=axis)
