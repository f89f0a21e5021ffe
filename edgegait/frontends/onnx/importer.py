"""The walk over an ONNX graph. It carries on past a refused node, so that one run names every problem."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from edgegait.errors import EdgegaitError, InputError, Refusal, Refused, UnsupportedError
from edgegait.frontends import limits
from edgegait.frontends.batching import Input, stored_type
from edgegait.frontends.emitter import Emitter, Value
from edgegait.frontends.messages import BUILD_IT
from edgegait.frontends.onnx import constants, qdq, reading
from edgegait.frontends.onnx.fixed_batch import FixedBatch
from edgegait.frontends.onnx.names import layer_name
from edgegait.frontends.onnx.registry import OnnxLayer, rules
from edgegait.ir import Builder, Graph, Tensor, verify

_STATICALLY = "quantize it statically, or compile the float model; if edgegait 0.1.0 wrote it, compile its .tflite"
_LOOP = "compile the PyTorch or Keras model itself, or export its recurrent layers as LSTM or GRU nodes"
_FIX = "if it comes from an input that never changes, pass --fix-input"
_REMEDIES = {
    "If": "if it depends on an input that never changes, pass --fix-input; or compute both branches, and use Where",
    "Loop": _LOOP,
    "Scan": _LOOP,
    "ai.onnx.ml": "export the steps after it, and compute its result in your firmware",
    "com.microsoft": "export the model without ONNX Runtime's optimisations",
} | dict.fromkeys(("ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"), _STATICALLY)
# These take whole numbers as they are. Every other operator computes on them as floats, which are exact up to 2**24.
_ON_INTEGERS = (
    *("Cast", "CastLike", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Shape"),
    *("Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the names that its branches use."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = [name for branch in branches for step in branch.node for name in _reads(step)]
    return [name for name in (*node.input, *inner, *(end.name for branch in branches for end in branch.output)) if name]


def _live_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names that those read."""
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(_reads(node))
            nodes.append(node)
    return nodes[::-1], needed


def live_inputs(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    _, needed = _live_nodes(proto.graph)
    return [value for value in reading.inputs(proto) if value.name in needed]


class Importer:
    def __init__(self, proto: onnx.ModelProto, inputs: Sequence[Input], keep_state: bool = False) -> None:
        self.proto, self.inputs, self.keep_state, self.opset = proto, inputs, keep_state, reading.opset(proto)
        self.builder, self.scales = Builder(), qdq.Scales()
        self.values: dict[str, Value | None] = {}  # None where a refused node left even the shape unknown.
        self.refusals: list[Refusal] = []
        self.kept_layers: list[onnx.NodeProto] = []
        self._fixed_batch = FixedBatch(proto, max(each.batch_size for each in inputs))
        self._constant_bytes = 0

    def run(self, keeps_names: bool) -> tuple[Graph, tuple[str, ...]]:
        """The graph, and notes for the report. Without their own names, the ports are `input` and `output`."""
        for each in self.inputs:
            limits.check_shape("the input", each.with_batch(1).shape)
            self.values[each.name] = each.add_to(self.builder, each.name if keeps_names else "input")
        self._walk(self.proto.graph)
        if self.refusals:
            raise UnsupportedError(*dict.fromkeys(self.refusals))
        names = {value.name: value.name if keeps_names else "output" for value in self.proto.graph.output}
        graph = self.builder.finish(*(self._output(*pair) for pair in names.items()), names=list(names.values()))
        limits.check_graph(graph)
        return qdq.lower(verify(graph), self.scales)

    def _output(self, name: str, port_name: str) -> Tensor:
        emit, output = Emitter(self.builder, port_name), self._value(name)
        if not isinstance(output, Tensor):
            raise InputError(f"its output {name} does not depend on the values of its input")
        shape = list(output.shape)
        if 1 in shape and any(each.axis is not None for each in self.inputs):
            shape.remove(1)
        return emit.reshape(emit.cast(self.scales.as_stored(emit, name, output), "float32"), shape or (1,))

    def _walk(self, graph: onnx.GraphProto) -> None:
        nodes, needed = _live_nodes(graph)
        self.values |= {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name in needed}
        for node in nodes:
            # Protobuf gives bytes for a string that is not UTF-8.
            if not all(isinstance(text, str) for text in (node.name, node.op_type, *node.input, *node.output)):
                raise InputError("it is damaged: a node has a name that is not text")
            layer = OnnxLayer(self.builder, layer_name(node), node, self.opset, self.keep_state)
            inputs = {name: self._value(name) for name in node.input if name}
            self.values |= dict.fromkeys(node.output)
            try:
                outputs = self._convert(layer, inputs)
                self.values |= zip(node.output, outputs, strict=False)
                self.kept_layers += [node] if layer.has_kept_state else []
                if outputs and (missing := needed.intersection(node.output[len(outputs) :])):
                    raise Refused(
                        f"its output {_formal(layer, 'outputs', [*node.output].index(min(missing)))} is used",
                        "export the model without it",
                    )
            except Refused as problem:
                self.refusals.append(Refusal(layer.name, node.op_type, *problem.args))
                self._stand_in(node, inputs)
            except EdgegaitError:
                raise
            except Exception as error:  # Rules take shapes and attributes as they come, so a damaged node fails there.
                if not self.refusals:
                    raise InputError(f"{layer.name} ({node.op_type}) is malformed: {error}") from error
            limits.check_node_count(len(self.builder.producer))

    def _value(self, name: str) -> Value | None:
        if name not in self.values:
            raise InputError(f"it is damaged: {name} is read before anything writes it")
        return self.values[name]

    def _stand_in(self, node: onnx.NodeProto, inputs: dict[str, Any]) -> None:
        """Give a refused node's outputs their shapes, if ONNX knows them, so that later nodes are examined too."""
        with suppress(Exception):
            shapes = constants.output_shapes(node, inputs, self.opset)
            self.values |= {name: Tensor(name, shape) for name, shape in shapes.items() if all(shape)}

    def _convert(self, layer: OnnxLayer, inputs: dict[str, Any]) -> Sequence[Value | None]:
        node = layer.node
        is_conversion = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        # Before opset 21, the conversions of 16 bits are Microsoft's.
        is_read = {"ai.onnx.ml": node.op_type in rules(), "com.microsoft": is_conversion}.get(node.domain)
        if node.domain not in ("", "ai.onnx") and not is_read:
            remedy = _REMEDIES.get(node.op_type) or _REMEDIES.get(node.domain, "export standard operators")
            raise Refused(f"it belongs to {node.domain}", remedy)
        if all(isinstance(value, np.ndarray) for value in inputs.values()):
            return self._fold(node, inputs)
        is_known = not any(value is None for value in inputs.values())
        if node.op_type in rules() or is_conversion:
            return self._apply_rule(layer, [inputs.get(name) for name in node.input]) if is_known else []
        if any(isinstance(value, Tensor) for value in inputs.values()) or node.op_type not in constants.OF_SHAPES:
            raise Refused("edgegait has no such operator", _REMEDIES.get(node.op_type, BUILD_IT))
        return []

    def _fold(self, node: onnx.NodeProto, inputs: dict[str, Any]) -> Sequence[Value | None]:
        if node.op_type == "If":
            branch = constants.attributes(node)["then_branch" if inputs[node.input[0]] else "else_branch"]
            self._walk(branch)
            return [self._value(output.name) for output in branch.output]
        outputs = constants.fold(node, inputs, self.opset)
        self.scales.note_constant(node, inputs)
        self._constant_bytes += sum(output.nbytes for output in outputs)
        limits.check_bytes("computing the model's constants", self._constant_bytes)
        return outputs

    def _apply_rule(self, layer: OnnxLayer, inputs: list[Any]) -> list[Value]:
        node = layer.node
        if output := self.scales.convert(layer, inputs):
            return [output]
        computed = [index for index, value in enumerate(inputs) if isinstance(value, Tensor)]
        fitting = [rule for rule in rules()[node.op_type] if all(index in rule.activations for index in computed)]
        if not fitting:
            extra = next(index for index in computed if index not in rules()[node.op_type][0].activations)
            raise Refused(
                f"its input {_formal(layer, 'inputs', extra)} is computed at run time, and must be constant", _FIX
            )
        inputs = self._fixed_batch.for_one_sample(node, inputs)
        integer_type = _integer_type(node, inputs)
        if integer_type and node.op_type == "Mul" and any(not isinstance(x, Tensor) and not x.any() for x in inputs):
            # Exporters keep an input that they have no use for in this way.
            return [
                np.zeros(np.broadcast_shapes(*(x.shape for x in inputs)), np.result_type(*(x.dtype for x in inputs)))
            ]
        function, attributes = fitting[0].function, constants.attributes(node)
        known = inspect.getfullargspec(function)
        if not known.varkw and (unknown := attributes.keys() - {*known.args, *known.kwonlyargs}):
            raise Refused(f"its attribute {min(unknown)} is not supported")
        if node.op_type not in _ON_INTEGERS:
            inputs = [layer.cast(x, "float32") if _is_integer(x) else x for x in inputs]
        result = function(layer, *inputs, **attributes)
        results = result if isinstance(result, list) else [result]
        return [layer.cast(y, integer_type) if integer_type and _is_real(y) else y for y in results]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Tensor) and np.dtype(value.dtype).kind in "iu"


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == "float32"


def _integer_type(node: onnx.NodeProto, inputs: list[Any]) -> str | None:
    """Of the results of an operator on whole numbers."""
    operand = inputs[1 if node.op_type == "Where" else 0]
    is_whole = np.dtype(operand.dtype).kind in "iub" and node.op_type not in _ON_INTEGERS
    return stored_type(operand.dtype) if is_whole else None


def _formal(layer: OnnxLayer, side: str, position: int) -> str:
    """The name that ONNX's documentation gives an input or an output."""
    return getattr(onnx.defs.get_schema(layer.node.op_type, layer.opset), side)[: position + 1][-1].name
