"""NAME_push gives the bytes of NAME_predict on each window, however much it reuses."""

import ctypes
import re
import subprocess
from dataclasses import replace
from unittest.mock import ANY, patch

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from edgegait.backends import c
from edgegait.backends.c.streaming.reuse import cheaper_hop, hop_graph
from edgegait.compress import ptq
from edgegait.compress.calibration import calibrate
from edgegait.device import measure, streaming
from edgegait.device.streaming import measure_stream
from edgegait.ir import Builder, Quant, ShapeError, evaluate, rewrite
from edgegait.ops.common import RELU, Window
from edgegait.ops.conversion import Cast, Encode, Quantize, Requantize
from edgegait.ops.movement import Reshape, Transpose
from edgegait.ops.pooling import MaxPool, Reduce
from edgegait.ops.recurrent import Lstm
from edgegait.spec import Spec, Windowing
from tests.graphs import Net, model_of
from tests.random_networks import RandomNet

DRIVER = """
#include "net.h"
static net_stream stream;
static net_arena arena;
static void scramble(void *bytes, unsigned size) { while (size--) ((unsigned char *)bytes)[size] = size * 37 + 11; }
void reset(void) { scramble(&stream, sizeof stream); net_reset(&stream); }
int push(const float *x, float *y) { scramble(&arena, sizeof arena); return net_push(&stream, &arena, x, y); }
int push_int16(const int16_t *x, const float *by, float *y) { return net_push_int16(&stream, &arena, x, by, y); }
int predict(const float *x, float *y) { return net_predict(&arena, x, y); }
"""
COLLECT = """
int collect(const float *x) { return net_collect(&stream, x); }
const float *window(void) { return stream.window; }
"""


def windowed(model, window, hop, time_axis="first"):
    names = tuple(f"c{number}" for number in range(model.graph.input_size // window))
    sizes = {"window_samples": window, "hop_samples": hop, "channels": names, "units": ("",) * len(names)}
    return replace(model, spec=Spec(windowing=Windowing(rate_hz=50, time_axis=time_axis, **sizes)))


def converted_by(op, graph, dtype):
    """With another conversion of the input. The layers after it still read what they were made for."""

    def rule(builder, node, _):
        if not isinstance(node.op, Encode):
            return None
        if op is Cast:
            whole = builder.add(Cast(dtype), node.inputs[0])
            return builder.like(node, builder.add(Cast("float32"), whole), *node.inputs[1:])
        inputs = node.inputs if op is Encode else node.inputs[:1]
        first = builder.add(op(), *inputs, quant=Quant.of(node.output.q.scale / 3, 0, dtype))
        return builder.like(node, first, op=Requantize())

    return rewrite(graph, rule)


def random_stream(seed):
    """Sequences and images, with time on either side."""
    rng, time_axis = np.random.default_rng(seed), "last" if seed % 3 == 0 else "first"
    window, channels = int(rng.integers(40, 90)), int(rng.choice([1, 3, 6, 9]))
    net = RandomNet((window, channels) if time_axis == "first" else (channels, window), seed, int8=False)
    x = net.x
    if seed % 2:
        x = net.add(Reshape((*x.shape, 1)), x)
    elif time_axis == "last":
        x = net.add(Transpose((1, 0)), x)
    layers = [net.convolution] * 5 + [net.pool, net.activation, net.residual, net.residual, net.join, net.normalise]
    for depth in range(5):
        try:
            x = net.pick(*layers, *[net.gate, net.move] * (depth > 1))(x)
        except ShapeError:
            continue
    model = windowed(net.model(net.head(x)), window, int(rng.choice([1, 2, 4, 6, 6, 12, 12, 18])), time_axis)
    if seed % 5 == 4:
        return model
    return quantized(model)


def quantized(model):
    """Each channel has a range of its own."""
    windowing = model.spec.windowing
    x = windows_of(windowing, noise(model, windowing.window_samples + 15 * windowing.hop_samples))
    return replace(
        model, graph=ptq.quantize(model.graph, calibrate(model.graph, x.reshape(16, *model.graph.input_shape)))
    )


def load(model, folder, keeps_rows=True):
    program = c.generate(model, "net").with_hop(keeps_rows)
    files = {"net.h": program.header, "net.c": program.source, "driver.c": DRIVER + COLLECT * program.stream.has_window}
    for name, text in files.items():
        (folder / name).write_text(text)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "net.c", "driver.c", "-o", "net.so"], cwd=folder, check=True)
    return program, ctypes.CDLL(str(folder / "net.so"))


def windows_of(windowing, samples):
    windows = sliding_window_view(samples, windowing.window_samples, axis=0)[:: windowing.hop_samples]
    return np.ascontiguousarray(windows if windowing.time_axis == "last" else windows.swapaxes(1, 2))


def results(call, inputs, size):
    scores = np.zeros((len(inputs), size), np.float32)
    return np.array([call(x.ctypes, y.ctypes) for x, y in zip(inputs, scores, strict=True)]), scores


def assert_pushes_as_it_predicts(model, code, samples):
    windowing, size = model.spec.windowing, model.graph.output_size
    classes, scores = results(code.push, samples, size)
    due = np.arange(windowing.window_samples - 1, len(samples), windowing.hop_samples)
    expected_classes, expected = results(code.predict, windows_of(windowing, samples), size)
    assert np.array_equal(np.flatnonzero(classes != -1), due)
    assert scores[due].tobytes() == expected.tobytes()
    assert np.array_equal(classes[due], expected_classes)
    assert not np.delete(scores, due, 0).any()


def assert_collect_and_push_share(model, code, samples, seed):
    windowing, size = model.spec.windowing, model.graph.output_size
    windows = windows_of(windowing, samples)
    due = dict(zip(range(windowing.window_samples - 1, len(samples), windowing.hop_samples), windows, strict=True))
    code.window.restype = ctypes.POINTER(ctypes.c_float * windows[0].size)
    scores, expected = np.zeros((2, size), np.float32)
    pushes = np.random.default_rng(seed).random(len(samples)).repeat(7) < 0.7
    for at, sample in enumerate(samples):
        is_due = code.push(sample.ctypes, scores.ctypes) != -1 if pushes[at] else code.collect(sample.ctypes)
        assert is_due == (at in due)
        if is_due:
            assert bytes(code.window().contents) == due[at].tobytes()
            code.predict(due[at].ctypes, expected.ctypes)
            assert not pushes[at] or scores.tobytes() == expected.tobytes()


def noise(model, count, seed=0):
    channels = len(model.spec.windowing.channels)
    return np.random.default_rng(seed).normal(0, 1 + np.arange(channels) % 3, (count, channels)).astype(np.float32)


def test_a_hops_graph_gives_each_windows_outputs_whatever_came_before():
    reusing = 0
    for seed in range(60):
        model = random_stream(seed)
        windowing, graph = model.spec.windowing, model.graph
        if not (hop := hop_graph(graph, windowing)):
            continue
        reusing, step = reusing + 1, windowing.hop_samples
        blocks = -(-windowing.window_samples // step)
        samples = noise(model, (blocks + 3) * step, seed)
        given = samples.reshape(-1, step, samples.shape[1])
        given = windowing.as_inputs(given).reshape(*[1] * hop.has_state, -1, *hop.input_shape)
        windows = windows_of(windowing, samples[blocks * step - windowing.window_samples :])
        outputs = evaluate(hop, given).reshape(blocks + 3, -1)
        assert np.allclose(outputs[-4:], evaluate(graph, windows).reshape(4, -1), atol=1e-5), seed
    assert reusing > 30


@pytest.mark.parametrize("seed", range(10))
def test_push_equals_predict_across_resets(seed, tmp_path):
    model = random_stream(seed)
    _, code = load(model, tmp_path)
    for count in np.random.default_rng(seed).integers(90, 200, 3):
        assert_pushes_as_it_predicts(model, code, noise(model, count, count))
        code.reset()
    assert_collect_and_push_share(model, code, noise(model, 200), seed)


CONVERSIONS = [(Encode, "int8"), (Encode, "int16"), (Quantize, "int8"), (Quantize, "int16"), (Cast, "int16")]


def converting_stream(seed):
    """Each conversion, in each order of the axes. The integers of every third are time-last too."""
    rng, (op, dtype) = np.random.default_rng(seed), CONVERSIONS[seed % 5]
    window, channels = int(rng.integers(30, 60)), int(rng.choice([1, 3, 6, 14]))
    net = Net((channels, window) if seed % 3 else (window, channels), int8=False)
    x = net.add(Transpose((1, 0)), net.x) if seed % 3 else net.x
    x = net.conv(x, 4, (5,), strides=(2,), pads=((2, 2),) if seed % 2 else None)
    model = net.model(net.dense(net.add(Reduce("max", (0,)), x), 3))
    model = quantized(windowed(model, window, int(rng.choice([2, 4, 6, 10])), "last" if seed % 3 else "first"))
    graph = converted_by(op, model.graph, dtype)
    if seed % 3 == 2 and op is not Encode:
        builder, (moving, converting, *rest) = Builder.on_sources_of(graph), graph.nodes
        integers = builder.add(moving.op, builder.like(converting, graph.input))
        graph = builder.finish_as(graph, builder.extend(rest, {converting.output: integers}))
    return replace(model, graph=graph), dtype


@pytest.mark.parametrize("keeps_rows", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_samples_are_held_as_integers_through_any_mix_of_calls(seed, keeps_rows, tmp_path):
    model, dtype = converting_stream(seed)
    program, code = load(model, tmp_path, keeps_rows)
    windowing = model.spec.windowing
    held = (windowing.hop_samples if keeps_rows else windowing.window_samples) * len(windowing.channels)
    assert f"{dtype}_t block[{held}];" in program.header
    samples = noise(model, 300, seed)
    samples.flat[7::41] = np.resize([np.nan, np.inf, -np.inf, 1e30, -0.0], samples.flat[7::41].size)
    assert_pushes_as_it_predicts(model, code, samples[:111])
    code.reset()
    assert_collect_and_push_share(model, code, samples, seed)


@pytest.mark.parametrize("seed", range(5))
def test_the_tuned_code_converts_samples_as_it_converts_windows(seed):
    model, _ = converting_stream(seed + 1)
    x = windows_of(model.spec.windowing, noise(model, 100, seed) * 2)[::9]
    program = c.generate(model, "net")
    whole = measure(program, model.graph, x)
    keeping, converting = (measure_stream(program.with_hop(each), x, whole) for each in (True, False))
    assert keeping.cycles < converting.cycles < measure_stream(program, x, whole).cycles  # Each compares the bytes.


def test_values_that_are_scaled_by_their_place_stay_floats(tmp_path):
    net = Net((20, 3), int8=False)
    model = quantized(windowed(net.model(net.dense(net.add(Reshape((60,)), net.x), 3)), 20, 3))
    program, code = load(model, tmp_path)
    assert "block" not in program.header
    assert_pushes_as_it_predicts(model, code, noise(model, 50))


@pytest.mark.parametrize("hop", [301, 701, 750])
def test_a_large_window_without_reuse_is_held_as_integers_alone(tmp_path, hop):
    model = windowed(cnn(701), 701, hop)
    program, code = load(model, tmp_path, keeps_rows=False)
    assert "float window" not in program.header
    assert_pushes_as_it_predicts(model, code, noise(model, 2300))


@pytest.mark.parametrize("hop", [3, 8])
def test_a_model_with_state_holds_integers_alone(hop):
    net = Net((8, 3))
    model = windowed(net.model(net.dense(net.recurrent(Lstm(carries_over=True, last_only=True), net.x, 4), 2)), 8, hop)
    plain, x = c.generate(model, "net"), noise(model, 32).reshape(1, 4, 8, 3)
    whole = measure(plain, model.graph, x)
    floats, integers = (measure_stream(each, x, whole) for each in (plain, plain.with_hop(False)))  # They compare too.
    assert floats.stream_bytes - integers.stream_bytes == 3 * 24


def cnn(window=64, channels=3, pads=None, head=None):
    net = Net((window, channels))
    x = net.conv(net.x, 8, (5,), strides=(2,), pads=pads, bounds=RELU)
    x = net.conv(x, 12, (3,), strides=(2,), pads=pads, bounds=RELU)
    return net.model(net.dense(head(net, x) if head else net.add(Reduce("mean", (0,)), x), 3))


@pytest.mark.parametrize("time_axis", ["first", "last"])
def test_a_large_window_is_not_held(tmp_path, time_axis):
    net = Net((701, 3) if time_axis == "first" else (3, 701))
    x = net.x if time_axis == "first" else net.add(Transpose((1, 0)), net.x)
    x = net.conv(x, 2, (9,), strides=(4,), pads=((4, 4),))
    model = windowed(net.model(net.dense(net.add(Reshape((x.size,)), x), 3)), 701, 24, time_axis)
    program, code = load(model, tmp_path)
    assert "float window" not in program.header
    for count in 800, 750:
        assert_pushes_as_it_predicts(model, code, noise(model, count, count))
        code.reset()


def test_a_deep_padded_network_whose_steps_the_planner_interleaves(tmp_path):
    net = Net((128, 6))
    x = net.x
    for filters in 32, 32, 64:
        x = net.add(MaxPool(Window((2,), (2,), (1,), ((0, 0),))), net.conv(x, filters, (3,), pads=((1, 1),)))
    model = windowed(net.model(net.add(Reduce("mean", (0,)), x)), 128, 16)
    assert_pushes_as_it_predicts(model, load(model, tmp_path)[1], noise(model, 200))


def test_counts_are_scaled_channel_by_channel(tmp_path):
    model = windowed(cnn(), 64, 8)
    _, code = load(model, tmp_path)
    counts, scales = (noise(model, 100) * 5000).astype(np.int16), np.float32([1e-4, 3e-4, -2e-4])
    classes, scores = results(lambda x, y: code.push_int16(x, scales.ctypes, y), counts, 3)
    expected = evaluate(model.graph, windows_of(model.spec.windowing, counts * scales))
    assert np.array_equal(scores[classes != -1], expected)


def test_work_is_reused_up_to_an_lstm_in_the_tuned_code():
    model = windowed(cnn(128, head=lambda net, x: net.add(Reduce("max", (0,)), net.recurrent(Lstm(), x, 4))), 128, 8)
    program, x = c.generate(model, "net").with_hop(True), noise(model, 256).reshape(2, 128, 3)
    whole = measure(program, model.graph, x)
    (lstm,) = (each.cycles for each in whole.steps if isinstance(each.step.nodes[-1].op, Lstm))
    assert lstm < measure_stream(program, x, whole).cycles < (lstm + whole.cycles) / 2


@pytest.mark.parametrize("keeps_rows", [True, False])
def test_a_slow_step_that_predict_shares_is_counted_without_being_emulated_again(monkeypatch, keeps_rows):
    model = windowed(cnn(128, head=lambda net, x: net.add(Reduce("max", (0,)), net.recurrent(Lstm(), x, 32))), 128, 8)
    plain, x = c.generate(model, "net"), noise(model, 256).reshape(2, 128, 3)
    program, whole = plain.with_hop(keeps_rows), measure(plain, model.graph, x)
    slowest = max(whole.steps, key=lambda each: each.cycles)
    with patch.object(streaming._Pusher, "skip", autospec=True, side_effect=streaming._Pusher.skip) as skip:
        quick = measure_stream(program, x, whole)
    skip.assert_called_once_with(ANY, slowest.step.function)
    monkeypatch.setattr(streaming, "_SLOW_STEP_CYCLES", np.inf)
    emulated = measure_stream(program, x, whole)
    # The meter samples unaligned accesses, so two runs of one function differ a little.
    assert (quick.cycles, quick.flash_reads) == pytest.approx((emulated.cycles, emulated.flash_reads), rel=1e-3)
    assert quick.stack_bytes == emulated.stack_bytes


def test_each_output_gets_its_pointer_even_one_that_is_a_layers_rows():
    net = Net((40, 3), int8=False)
    rows = net.conv(net.x, 4, (5,), pads=((2, 2),))
    graph = net.builder.finish(net.add(Reduce("max", (0,)), net.conv(rows, 2, (3,))), rows, net.x)
    program, x = c.generate(windowed(model_of(graph), 40, 3), "net").with_hop(True), net.samples(2)
    whole = measure(program, graph, x)
    assert measure_stream(program, x, whole).cycles < whole.cycles  # It raises if any byte differs.


def test_a_hop_that_the_strides_divide_is_suggested():
    assert [cheaper_hop(cnn().graph, windowed(cnn(), 64, hop).spec.windowing) for hop in (9, 8)] == [8, None]


def test_the_hash_follows_the_model_and_not_its_name_or_kernels():
    def digest(model, *arguments):
        return re.search(r'_MODEL_HASH "(\w{16})"', c.generate(model, *arguments).header)[1]

    model, other = cnn(), cnn()
    assert digest(model, "a") == digest(other, "b", "size")
    other.graph.nodes[1].inputs[1].data.flat[0] ^= 1
    assert len({digest(each, "a") for each in (model, other, model.with_spec(labels=("x", "y", "z")))}) == 3
