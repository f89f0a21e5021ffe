"""Audio front ends from each format: against their own runtimes, and then as C."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from scipy.signal import ShortTimeFFT

from edgegait import frontends, passes
from edgegait.backends import c
from edgegait.backends import onnx as onnx_writer
from edgegait.device import host, measure
from edgegait.frontends.onnx.runtime import onnx_runtime
from edgegait.ir import Builder, constant, evaluate
from edgegait.ops.audio import Stft
from edgegait.ops.movement import Concat, Reshape
from tests import signal_files
from tests.audio_models import Mfcc, sounds
from tests.backends.c.test_streams import assert_pushes_as_it_predicts, load, windowed
from tests.graphs import model_of


def optimized(source, **options):
    model = frontends.load(source, **options)
    return replace(model, graph=passes.optimize(model.graph))


def titles(model):
    return [node.op.title for node in model.graph.nodes if not node.op.aliases_input]


def assert_as_its_source(model, x, tolerance=2e-3):
    expected = np.concatenate([model.source(each[None]) for each in x])
    assert np.allclose(evaluate(model.graph, x), expected, rtol=0, atol=tolerance)


def test_the_c_has_the_spectrum_of_any_length():
    rng, builder, expected = np.random.default_rng(0), Builder((150,)), []
    x = rng.normal(size=(2, 150)).astype(np.float32)
    for number, length in enumerate([2, 4, 8, 16, 64, 128, 6, 20, 28, 60, 100, 22, 15]):
        window, hop, reflects = rng.random(length - (length > 4) * (number % 3)), int(rng.integers(20, 50)), number % 2
        op = Stft(length, hop, ["complex", "power", "magnitude"][number % 3], (length // 2, length // 3), reflects)
        y = builder.add(op, builder.input, constant("window", window))
        builder.add(Reshape((y.size,)), y)
        padded = np.pad(x, ((0, 0), op.pads), "reflect" if reflects else "constant")
        transform = ShortTimeFFT(window, hop, 1, mfft=length, phase_shift=None)
        z = transform.stft(padded, 0, y.shape[0], k_offset=len(window) // 2).swapaxes(1, 2)
        parts = {"complex": np.stack([z.real, z.imag], -1), "power": abs(z) ** 2, "magnitude": abs(z)}
        expected.append(parts[op.result].reshape(2, -1))
    flat = [tensor for tensor, node in builder.producer.items() if isinstance(node.op, Reshape)]
    model = model_of(builder.finish(builder.add(Concat(0), *flat)))
    program = c.generate(model, "net")
    tuned, (portable, _) = measure(program, model.graph, x).scores, host.run(program, x)
    assert tuned.tobytes() == portable.tobytes()
    assert np.allclose(tuned, np.concatenate(expected, 1), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def mfcc():
    return optimized(Mfcc(400, 200, size=320, top_db=80).eval(), input_shape=(3000,))


def test_torchaudios_mfcc_becomes_audio_operators(mfcc):
    assert titles(mfcc)[:2] == ["STFT", "Bands"]
    assert "DCT" in titles(mfcc)
    assert mfcc.graph.nodes[0].op == Stft(400, 200, "power", (200, 200), reflects=True)
    assert_as_its_source(mfcc, sounds(6, 3000)[0], 0.02)


def test_frames_stream_and_those_that_mirror_are_computed_again(mfcc, tmp_path):
    model = windowed(mfcc, 3000, 400)
    program, code = load(model, tmp_path)
    spectra = [node.output.shape[0] for step in program.stream.steps for node in step.nodes if node.op.title == "STFT"]
    assert spectra == [2, 2, 2]
    assert_pushes_as_it_predicts(model, code, sounds(1, 4700)[0].T.copy())


def test_the_onnx_file_holds_the_front_end(mfcc):
    written = onnx.load_model_from_string(onnx_writer.write(mfcc, "net")["net.onnx"])
    x, run = sounds(1, 3000)[0], onnx_runtime(written)
    assert np.allclose(run([x])[0], mfcc.source(x), atol=0.1)


class Parts(torch.nn.Module):
    """The older way, with real and imaginary parts."""

    def forward(self, x):
        options = {"normalized": True, "pad_mode": "constant", "return_complex": False}
        z = torch.stft(x, 64, 24, window=torch.hamming_window(64), **options)
        return torch.sqrt(z[..., 0] ** 2 + z[..., 1] ** 2)


@pytest.mark.filterwarnings("ignore:stft with return_complex=False")
def test_a_magnitude_is_found_however_it_is_written():
    model = optimized(Parts(), input_shape=(300,))
    assert titles(model) == ["STFT", "Transpose"]
    assert_as_its_source(model, sounds(4, 300)[0], 1e-5)


def onnx_file(path, nodes, shape, **constants):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    x, y = (helper.make_tensor_value_info(name, 1, sizes) for name, sizes in (("x", shape), ("y", None)))
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], tensors), ir_version=9)
    model.opset_import[0].version = 17
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), path)
    return path


def test_onnxs_own_mel_spectrogram(tmp_path):
    nodes = [
        helper.make_node("HannWindow", ["length"], ["window"]),
        helper.make_node("STFT", ["x", "hop", "window", "length"], ["z"]),
        helper.make_node("ReduceSumSquare", ["z"], ["power"], axes=[-1], keepdims=0),
        helper.make_node("MelWeightMatrix", ["bands", "length", "rate", "low", "high"], ["mel"]),
        helper.make_node("MatMul", ["power", "mel"], ["y"]),
    ]
    sizes = {"length": 128, "hop": 50, "bands": 12, "rate": 16000, "low": np.float32(100), "high": np.float32(7000)}
    model = optimized(onnx_file(tmp_path / "mel.onnx", nodes, [1, 500, 1], **sizes))
    assert titles(model) == ["STFT", "Bands"]
    assert_as_its_source(model, sounds(4, 500)[0][..., None])


@pytest.mark.parametrize(("axis", "length", "onesided"), [(1, 16, 1), (1, 8, 0), (2, 5, 0)])
def test_onnxs_dft(tmp_path, axis, length, onesided):
    node = helper.make_node("DFT", ["x", "length"], ["y"], axis=axis, onesided=onesided)
    model = optimized(onnx_file(tmp_path / "dft.onnx", [node], [1, 12, 5, 1], length=length))
    x = np.random.default_rng(0).normal(size=(3, 12, 5, 1)).astype(np.float32)
    z = (np.fft.rfft if onesided else np.fft.fft)(x[..., 0], length, axis)
    assert np.allclose(evaluate(model.graph, x), np.stack([z.real, z.imag], -1), atol=1e-4)


@pytest.mark.parametrize("onesided", [0, 1])
def test_a_long_dft_is_an_fft(tmp_path, onesided):
    node = helper.make_node("DFT", ["x", "length"], ["y"], axis=1, onesided=onesided)
    graph = optimized(onnx_file(tmp_path / "dft.onnx", [node], [1, 200, 2, 1], length=256)).graph
    x = np.random.default_rng(0).normal(size=(2, 200, 2, 1)).astype(np.float32)
    z = (np.fft.rfft if onesided else np.fft.fft)(x[..., 0], 256, 1)
    assert "STFT" in [node.op.title for node in graph.nodes]
    np.testing.assert_allclose(evaluate(graph, x), np.stack([z.real, z.imag], -1), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"sequence_length": 101, "window": "hamming", "mag_exp": 1, "top_db": 30}])
def test_keras_mel_spectrogram(package, options):
    package("tensorflow")
    import keras

    layer = keras.layers.MelSpectrogram(128, 50, num_mel_bins=12, **options)
    model = optimized(keras.Sequential([keras.Input((500,)), layer]))
    assert titles(model)[:2] == ["STFT", "Bands"]
    assert_as_its_source(model, sounds(4, 500)[0], 0.01)


def counts(size, seed):
    """[sequence, step, sample]: from silence to clipping."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, 12, size)) * rng.permutation(np.geomspace(0.1, 60000, 24)).reshape(2, 12, 1)
    return np.rint(x).clip(-32768, 32767).astype(np.float32)


@pytest.mark.parametrize("seed", range(14))
def test_signal_operators_equal_tflite_micros(package, tmp_path, seed):
    package("tflite_micro")
    content, size = signal_files.front_end(seed, signal_files.STAGES[-1 - seed % 7])
    (path := tmp_path / "front.tflite").write_bytes(content)
    model = optimized(path)
    x = counts(size, seed) if model.graph.has_state else counts(size, seed).reshape(-1, size)
    expected = model.source(x)
    assert len(np.unique(expected)) > 20
    assert np.array_equal(evaluate(model.graph, x), expected)
    if seed in (0, 4, 7):
        program = c.generate(model, "net")
        assert np.array_equal(measure(program, model.graph, x).scores.ravel(), expected.ravel())
        assert np.array_equal(host.run(program, x)[0].ravel(), expected.ravel())
