"""The walk over an ONNX graph. It carries on past a refused node, so that one run names every problem."""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import onnx

from edgegait.errors import EdgegaitError, InputError, Refusal, UnsupportedError
from edgegait.frontends import limits
from edgegait.frontends.emitter import Emitter, Refused, Value
from edgegait.frontends.onnx import constants
from edgegait.frontends.onnx.registry import Layer, rules
from edgegait.ir import Builder, Graph, Shape, Tensor

_QDQ = "quantize to the QDQ format, or compile the float model"
_LOOP = "compile the PyTorch or Keras model itself, or export its recurrent layers as LSTM or GRU nodes"
_REMEDIES = {
    "ArgMax": "export the scores: the generated code picks the class",
    "RNN": "use a GRU or an LSTM",
    "Loop": _LOOP,
    "Scan": _LOOP,
} | dict.fromkeys(("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"), _QDQ)
_NAMED_BY_MODULE = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "Normalization", "Pool")


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the names that its branches use."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = (name for branch in branches for step in branch.node for name in reads(step))
    return [name for name in (*node.input, *inner, *(end.name for g in branches for end in g.output)) if name]


def live_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names that those read."""
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(reads(node))
            nodes.append(node)
    return nodes[::-1], needed


def layer_name(node: onnx.NodeProto) -> str:
    """The node's name, or for PyTorch's exporters the path of its module, as in a state dict."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError):
                *_, module, call = ast.literal_eval(entry.value)
                return (
                    f"{module}"
                    if module and any(w in node.op_type for w in _NAMED_BY_MODULE)
                    else f"{module}.{call}".lstrip(".")
                )
    if match := re.fullmatch(rf"/(?:(.+)/)?({re.escape(node.op_type)}(_\d+)?)", node.name):
        scopes, call, number = match.groups("")
        module = ".".join(a for a, b in pairwise([*scopes.split("/"), ""]) if not b.startswith(f"{a}."))
        return (
            module + number
            if module and any(w in node.op_type for w in _NAMED_BY_MODULE)
            else f"{module}.{call}".lstrip(".")
        )
    return node.name or next(filter(None, node.output), node.op_type)


class Importer:
    def __init__(self, input_shape: Shape, opset: int) -> None:
        self.builder, self.opset = Builder(input_shape), opset
        self.values: dict[str, Value | None] = {}  # None where a refused node left even the shape unknown.
        self.refusals: list[Refusal] = []
        self._constant_bytes = 0

    def run(self, graph: onnx.GraphProto, input_name: str, full_shape: Shape) -> Graph:
        self.values[input_name] = Emitter(self.builder, "input").reshape(self.builder.input, full_shape)
        self.walk(graph)
        if self.refusals:
            raise UnsupportedError(*dict.fromkeys(self.refusals))
        output = self._value(graph.output[0].name)
        if not isinstance(output, Tensor):
            raise InputError("the model's output does not depend on the values of its input")
        shape = list(output.shape)
        if 1 in shape and len(full_shape) > len(self.builder.input.shape):
            shape.remove(1)
        return self.builder.finish(Emitter(self.builder, "output").reshape(output, shape or (1,)))

    def walk(self, graph: onnx.GraphProto) -> None:
        nodes, needed = live_nodes(graph)
        self.values |= {tensor.name: constants.array(tensor) for tensor in graph.initializer if tensor.name in needed}
        for node in nodes:
            name = layer_name(node)
            inputs = {source: self._value(source) for source in node.input if source}
            self.values |= dict.fromkeys(node.output)
            try:
                outputs = self.convert(Layer(self.builder, name, node, self.opset), inputs)
                self.values |= zip(node.output, outputs, strict=False)
                if outputs and (missing := needed.intersection(node.output[len(outputs) :])):
                    raise Refused(f"its output {min(missing)} cannot be read, only the first {len(outputs)}")
            except Refused as problem:
                self.refusals.append(Refusal(name, node.op_type, *problem.args))
                self._stand_in(node, inputs)
            except EdgegaitError:
                raise
            except Exception as error:  # Rules take shapes and attributes as they come, so a damaged node fails there.
                raise InputError(f"{name} ({node.op_type}) is malformed: {error}") from error
            limits.check_node_count(len(self.builder.producer) // 8)

    def _value(self, name: str) -> Value | None:
        if name not in self.values:
            raise InputError(f"the model is damaged: {name} is read before anything writes it")
        return self.values[name]

    def _stand_in(self, node: onnx.NodeProto, inputs: dict[str, Any]) -> None:
        """Give a refused node's outputs their shapes, if ONNX knows them, so that later nodes are examined too."""
        with suppress(Exception):
            shapes = constants.output_shapes(node, inputs, self.opset)
            self.values |= {name: Tensor(name, shape) for name, shape in shapes.items() if all(shape)}

    def convert(self, layer: Layer, inputs: dict[str, Any]) -> Sequence[Value | None]:
        node, is_standard = layer.node, layer.node.domain in ("", "ai.onnx")
        if not is_standard:
            remedy = (
                "compile the scikit-learn model itself" if node.domain == "ai.onnx.ml" else "export standard operators"
            )
            raise Refused(f"it belongs to {node.domain}, not to standard ONNX", remedy)
        if not any(isinstance(value, Tensor) for value in inputs.values()):
            return [] if any(value is None for value in inputs.values()) else self._fold(node, inputs)
        if node.op_type not in rules():
            raise Refused("the operator is not supported", _REMEDIES.get(node.op_type, "replace it in the model"))
        if any(value is None for value in inputs.values()):
            return []
        return self._apply_rule(layer, [inputs.get(name) for name in node.input])

    def _fold(self, node: onnx.NodeProto, inputs: dict[str, Any]) -> Sequence[Value | None]:
        if node.op_type == "If":
            branch = constants.attributes(node)["then_branch" if inputs[node.input[0]] else "else_branch"]
            self.walk(branch)
            return [self._value(output.name) for output in branch.output]
        outputs = constants.fold(node, inputs, self.opset)
        self._constant_bytes += sum(output.nbytes for output in outputs)
        limits.check_bytes("computing the model's constants", self._constant_bytes)
        return outputs

    def _apply_rule(self, layer: Layer, inputs: list[Value | None]) -> list[Value]:
        operator = layer.node.op_type
        computed = [index for index, value in enumerate(inputs) if isinstance(value, Tensor)]
        fitting = [rule for rule in rules()[operator] if all(index in rule.activations for index in computed)]
        if not fitting:
            extra = _formal_names(
                operator, self.opset, (i for i in computed if i not in rules()[operator][0].activations)
            )
            raise Refused(f"its input {extra} is computed at run time, and must be a constant")
        if any(isinstance(value, np.ndarray) and value.dtype.kind not in "fiub" for value in inputs):
            raise Refused("its constants are of an unusual type", "export the model in float32")
        attributes = constants.attributes(layer.node)
        known = inspect.signature(fitting[0].function).parameters
        if (unknown := attributes.keys() - known) and "settings" not in known:
            raise Refused(f"its attribute {min(unknown)} is not supported")
        result = fitting[0].function(layer, *inputs, **attributes)
        return result if isinstance(result, list) else [result]


def _formal_names(operator: str, opset: int, positions: Iterable[int]) -> str:
    formal = onnx.defs.get_schema(operator, opset).inputs
    return ", ".join(formal[min(position, len(formal) - 1)].name for position in positions)
