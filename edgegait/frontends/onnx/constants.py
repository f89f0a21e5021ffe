"""Computing at import what does not depend on the input: weights behind slices, shape arithmetic, zero states."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgegait.errors import Refused
from edgegait.frontends import limits
from edgegait.frontends.emitter import Value
from edgegait.ir import Shape

# These usually work on shapes, so they are not blamed where an earlier refusal hides their input.
OF_SHAPES = ("ConstantOfShape", "Equal", "Floor", "If", "Mod", "Range", "ReduceProd")
_SHAPE_VALUES = 64  # Shapes depend only on inputs this small, and copying weights for nothing is slow.


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decoded, value))
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: decoded(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def output_shapes(node: onnx.NodeProto, inputs: Mapping[str, Value], opset: int) -> dict[str, Shape]:
    """Those that ONNX can tell without running the node."""
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape)
        for name, value in inputs.items()
    }
    small = {
        name: numpy_helper.from_array(value, name)
        for name, value in inputs.items()
        if isinstance(value, np.ndarray) and value.size <= _SHAPE_VALUES
    }
    inferred = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(node.op_type, opset), node, types, small)
    return _static(inferred)


def all_shapes(proto: onnx.ModelProto) -> dict[str, Shape]:
    graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    return _static({value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)})


def _static(types: Mapping[str, onnx.TypeProto]) -> dict[str, Shape]:
    axes = {name: kind.tensor_type.shape.dim for name, kind in types.items() if kind.tensor_type.HasField("shape")}
    return {
        name: tuple(axis.dim_value for axis in own)
        for name, own in axes.items()
        if all(axis.HasField("dim_value") for axis in own)
    }


def fold(node: onnx.NodeProto, inputs: Mapping[str, Value], opset: int) -> list[np.ndarray]:
    """The outputs of a node whose inputs are all constant."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial", "Loop", "Scan"):
        raise Refused("edgegait has no such operator")
    if node.op_type.endswith("uantizeLinear"):
        opset = max(opset, 21)  # The reference has no earlier form of these, and that one includes them.
        node = helper.make_node(node.op_type, node.input, node.output, **attributes(node))  # Without its domain.
    for shape in output_shapes(node, inputs, opset).values():
        limits.check_shape(node.name or node.op_type, shape)

    from onnx.reference import ReferenceEvaluator

    given, wanted = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (inputs, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", given, wanted), opsets={"": opset})
    return list(map(np.asarray, evaluator.run(None, dict(inputs))))
