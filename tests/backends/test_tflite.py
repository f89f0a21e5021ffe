import json
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edgegait import frontends
from edgegait.backends import tflite
from edgegait.backends.tflite import sources
from edgegait.backends.tflite.arena import estimate
from edgegait.compress import calibration, ptq
from edgegait.errors import CheckError, UnsupportedError
from edgegait.frontends.tflite.file import parse
from edgegait.ir import evaluate, trace
from edgegait.ops.activations import Gelu
from edgegait.ops.common import RELU, Window
from edgegait.ops.conversion import int8_core
from edgegait.ops.movement import Concat
from edgegait.ops.pooling import MaxPool, Reduce
from edgegait.ops.recurrent import Gru, Lstm
from edgegait.runtimes import tflite as runtimes
from edgegait.spec import Spec
from tests.graphs import Net

UNITS = np.float32([0.01, 1, 300])


def quantized(keep_float=()):
    """A small CNN beside an LSTM, on channels of very different range."""
    net = Net((20, 3), int8=False)
    pooled = net.add(Reduce("mean", (0,)), net.conv(net.x, 5, (3,), bounds=RELU, name="first"))
    y = net.dense(net.add(Concat(0), pooled, net.recurrent(Lstm(last_only=True), net.x, 4)), 3, name="last")
    model, x = net.model(y, spec=Spec(labels=("a", '*/ "b"', 3))), net.samples() * UNITS
    return replace(model, graph=ptq.quantize(model.graph, calibration.calibrate(model.graph, x), keep_float)), x


@pytest.fixture(scope="module")
def written():
    model, x = quantized()
    return model, x, tflite.write(model, "net")


def test_the_file_is_fully_int8_with_a_fused_lstm(written):
    file = parse(written[2]["net.tflite"])
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in {operator.kind for operator in file.operators}
    assert (
        {slot.dtype for operator in file.operators for slot in operator.outputs} == {file.inputs[0].dtype} == {"int8"}
    )


def test_it_runs_in_litert_with_the_default_delegates(written):
    model, x, files = written
    (first, last), values = int8_core(model.graph), trace(model.graph, x[:1])
    interpreter = Interpreter(model_content=files["net.tflite"])
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values[first])
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(result, values[last].astype(int), atol=3)


def test_the_same_model_gives_the_same_bytes_with_aligned_buffers(written):
    content = written[2]["net.tflite"]
    assert tflite.serialize(quantized()[0])[0] == content
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = schema.ModelT.InitFromPackedBuf(content).buffers[1:]
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in buffers} == {0}


def test_the_metadata_publishes_the_input_scaling_and_is_read_back(written, tmp_path):
    model, x, files = written
    encoding = json.loads(parse(files["net.tflite"]).metadata["edgegait"])["encoding"]
    encoded = np.rint(x * np.float32(encoding["gain"]) + np.float32(encoding["offset"])).clip(-128, 127)
    np.testing.assert_array_equal(encoded, trace(model.graph, x)[int8_core(model.graph)[0]])
    (tmp_path / "net.tflite").write_bytes(files["net.tflite"])
    again = frontends.load(tmp_path / "net.tflite")
    assert again.spec.labels == model.spec.labels
    np.testing.assert_array_equal(evaluate(again.graph, x), evaluate(model.graph, x))


@pytest.mark.parametrize("layer", ["first", "last"])
def test_a_layer_kept_in_float(layer):
    model, x = quantized([layer])
    tflite.check({"net.tflite": tflite.serialize(model)[0]}, model, x)


def test_the_array_builds_without_warnings_and_holds_the_file(written, tmp_path, tool):
    files = written[2]
    for name in ("net_tflite.c", "net_tflite.h"):
        (tmp_path / name).write_text(files[name])
    (tmp_path / "main.cpp").write_text(
        '#include <stdio.h>\n#include "net_tflite.h"\n'
        "int main() { fwrite(net_tflite, 1, sizeof net_tflite, stdout); return (size_t)net_tflite % 16; }\n"
    )
    for source in ("net_tflite.c", "main.cpp"):
        subprocess.run([tool("clang"), "-Wall", "-Wextra", "-Werror", "-c", source], cwd=tmp_path, check=True)
    subprocess.run([tool("clang"), "net_tflite.o", "main.o", "-o", "dump"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "dump"], capture_output=True, check=True).stdout == files["net.tflite"]


def test_the_resolver_lists_each_operator_once(written):
    text = written[2]["net_resolver.h"]
    methods = re.findall(r"resolver\.Add(\w+)\(\)", text)
    kinds = {operator.kind for operator in parse(written[2]["net.tflite"]).operators}
    assert sorted(map(str.upper, methods)) == sorted(kind.replace("_", "") for kind in kinds)
    assert {"Conv2D", "UnidirectionalSequenceLSTM", "StridedSlice"} < set(methods)
    assert f"MicroMutableOpResolver<{len(kinds)}>" in text
    assert re.findall(r"\.Add(\w+)", sources.resolver("net", ["BATCH_MATMUL", "PADV2"])) == ["BatchMatMul", "PadV2"]


@pytest.mark.parametrize("name", ["anomaly_int8", "gait_cnn_lstm_int8", "vww_int8"])
def test_the_reported_arena_is_enough_and_the_least(name, shared, package):
    package("tflite_micro")
    model = frontends.load(shared / "models" / f"{name}.tflite")
    content, x = tflite.serialize(model)[0], np.zeros((1, model.graph.input.size), np.int8)
    arena_bytes, measured = tflite.arena(content)
    assert measured and arena_bytes <= estimate(content) < 1.7 * arena_bytes
    runtimes.micro(content, x, arena_bytes=arena_bytes)
    with pytest.raises(CheckError):
        runtimes.micro(content, x, arena_bytes=arena_bytes - 16)


def test_without_tflite_micro_the_arena_is_an_estimate_and_litert_checks(monkeypatch):
    monkeypatch.setattr(runtimes, "has_micro", lambda: False)
    net = Net((9, 2))
    model = net.model(net.conv(net.x, 3, (2,)))
    files = tflite.write(model, "net")
    assert tflite.arena(files["net.tflite"])[1] is False and "Estimated" in files["net_tflite.h"]
    tflite.check(files, model, net.samples())


def test_every_refusal_is_listed_with_a_remedy():
    net = Net((9, 2), int8=False)
    x = net.add(MaxPool(Window((2,), (1,), (2,), ((0, 0),))), net.add(Gelu(), name="gelu"), name="pool")
    with pytest.raises(UnsupportedError) as caught:
        tflite.write(net.model(net.recurrent(Gru(), x, 2, name="gru")), "net")
    assert [refusal.layer for refusal in caught.value.refusals if refusal.remedy] == ["gelu", "pool", "gru"]


def test_a_file_that_does_not_run_fails_the_check(written):
    model, x, files = written
    content = files["net.tflite"]
    code = schema.Model.GetRootAs(content).OperatorCodes(0)._tab
    broken = bytearray(content)
    broken[code.Pos + code.Offset(10)] = schema.BuiltinOperator.WHERE
    with pytest.raises(CheckError, match="cannot run the file"):
        tflite.check({"net.tflite": bytes(broken)}, model, x)
