import json

import numpy as np
import onnx
import onnxruntime
import pytest

from edgegait.backends import onnx as writer
from edgegait.backends import support
from edgegait.ir import evaluate
from edgegait.ops.normalization import Softmax
from edgegait.ops.recurrent import Gru, Lstm
from edgegait.spec import Spec
from tests.graphs import Net


def recurrent_classifier(int8):
    net = Net((30, 6), int8=int8)
    x = net.recurrent(Lstm(), net.conv(net.x, 48, (5,)), 40, name="lstm")
    y = net.dense(net.recurrent(Gru(last_only=True), x, 40, name="gru"), 4)
    return net.model(net.add(Softmax(), y), spec=Spec(labels=tuple("abcd"))), net.samples(5)


def kinds(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from kinds(attribute.g)


@pytest.mark.parametrize("int8", [True, False])
def test_the_file_is_standard_and_runs_any_batch(int8):
    model, x = recurrent_classifier(int8)
    content = writer.write(model, "net")["net.onnx"]
    proto = onnx.load_model_from_string(content)
    onnx.checker.check_model(proto, full_check=True)
    domains, operators = map(set, zip(*kinds(proto.graph), strict=True))
    assert domains == {""} and ({"LSTM", "GRU"} < operators) != int8
    assert json.loads(proto.metadata_props[0].value)["labels"] == list("abcd")
    session = onnxruntime.InferenceSession(content)
    for batch in (x[:1], x):
        (scores,) = session.run(None, {"input": batch})
        np.testing.assert_allclose(scores, evaluate(model.graph, batch), rtol=0, atol=0 if int8 else 1e-5)


def test_all_weights_are_int8():
    model, _ = recurrent_classifier(int8=True)
    stored = map(
        onnx.numpy_helper.to_array, onnx.load_from_string(writer.write(model, "n")["n.onnx"]).graph.initializer
    )
    matrices = [array for array in stored if array.ndim > 1]
    assert {array.dtype.name for array in matrices} == {"int8"} and len(matrices) == 6


def test_the_support_table_has_each_layer_and_each_reason():
    rows = support.table(recurrent_classifier(int8=True)[0].graph)
    assert [row.layer for row in rows] == ["quantize", "conv", "lstm", "gru", "dense", "softmax", "dequantize"]
    refused = {(row.layer, name): reason for row in rows for name, reason in row.refusals.items() if reason}
    assert refused == {("gru", "tflite"): "TFLite Micro has no GRU; use the C back end or ONNX, or train with an LSTM"}
