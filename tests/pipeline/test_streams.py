"""--rate, --hop, --channels and --front-end, on models that edgegait did not train."""

import json
import re

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import edgegait
from edgegait import frontends
from edgegait.backends import tflite
from edgegait.data import load_splits
from edgegait.data.columns import STANDARD_GRAVITY
from edgegait.errors import InputError
from edgegait.ir import Builder, constant, evaluate
from edgegait.ops.activations import Abs
from edgegait.ops.linear import Dense
from edgegait.ops.movement import Reshape, Transpose
from edgegait.pipeline import front_end, windowing
from edgegait.pipeline.options import Options
from edgegait.runtimes import tflite as runtimes
from tests import signal_files
from tests.audio_models import sounds
from tests.backends.c.test_streams import assert_pushes_as_it_predicts, cnn, load, noise
from tests.gait.activities import write_activities
from tests.graphs import Net, model_of, taking


def stated(model, **options):
    return windowing.as_stated(model, Options.of(**options))


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((100, 3), {}, (100, 3, "first")),
        ((3, 100), {"channels": "acc"}, (100, 3, "last")),
        ((1, 6, 50), {"channels": "acc,gyro"}, (50, 6, "last")),
        ((49, 10, 1), {}, (49, 10, "first")),
        ((40, 32), {"channels": 40}, (32, 40, "last")),
        ((800,), {}, (800, 1, "first")),
        ((300,), {"channels": "a,b,c", "time_axis": "last"}, (100, 3, "last")),
        ((8, 8), {"time_axis": "last"}, (8, 8, "last")),
    ],
)
def test_the_layout_follows_from_the_shape_and_the_channels(shape, options, expected):
    found = stated(taking(shape), rate=50, **options).signature.windowing
    assert (found.window_samples, len(found.channels), found.time_axis) == expected


def test_a_first_layer_shows_where_time_runs():
    net = Net((12, 12))
    model = net.model(net.conv(net.add(Transpose((1, 0))), 2, (3,)))
    assert stated(model, rate=50).spec.windowing.time_axis == "last"


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((100, 3), {"rate": None, "hop": 5}, "pass --rate"),
        ((100, 3), {"channels": "acc,gyro"}, "6 channels"),
        ((100, 3), {"channels": "acc[furlongs]"}, "furlongs"),
        ((100, 3), {"channels": "a,b,a"}, "name of its own"),
        ((100, 3), {"hop": 0}, "--hop"),
        ((3, 100), {}, "--time-axis"),
        ((300,), {"channels": "acc"}, "--time-axis"),
    ],
)
def test_what_is_unclear_or_impossible_is_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        stated(taking(shape), **{"rate": 50} | options)


def test_recordings_come_in_the_models_order_and_units(tmp_path):
    write_activities(tmp_path)
    usual = load_splits(stated(taking((40, 3)), rate=25, channels="acc").with_spec(labels=("jog", "walk")), tmp_path)
    own = load_splits(stated(taking((2, 40)), rate=25, channels="acc_z[m/s^2],acc_x[mg]"), tmp_path)
    assert "activities" in usual.description
    assert np.allclose(own.test.x, usual.test.x[..., [2, 0]].swapaxes(1, 2) * [[STANDARD_GRAVITY], [1000]])


def test_a_pytorch_model_gets_a_stream_and_no_gait_policy(tmp_path):
    torch.manual_seed(0)
    write_activities(tmp_path / "data")
    layers = nn.Conv1d(3, 16, 6, 2), nn.ReLU(), nn.Conv1d(16, 16, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(352, 2)
    options = {"rate": 50, "hop": 6, "channels": "acc", "labels": "jog,walk", "threshold": 0.1, "format": "c,arduino"}
    edgegait.compile(
        nn.Sequential(*layers), input_shape=(3, 96), data=tmp_path / "data", out=tmp_path / "out", **options
    )
    report, source = json.loads((tmp_path / "out/report.json").read_text()), (tmp_path / "out/c/model.c").read_text()
    assert report["hop_cycles"] < report["cycles"]
    assert report["state_bytes"] == report["streaming"]["kept_bytes"] > 0
    assert report["streaming"]["cheaper_hop"] is None or report["streaming"]["cheaper_hop"] % 4 == 0
    assert "walking" not in source + (tmp_path / "out/c/model.h").read_text()
    assert "model_push" in (tmp_path / "out/arduino/model/examples/Recognise/Recognise.ino").read_text()


def test_rows_are_not_kept_past_a_budget(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(tflite.serialize(cnn(256, pads=((2, 2),)))[0])
    free = edgegait.compile(path, rate=50, hop=4, format="c", optimize="size")
    tight = edgegait.compile(path, rate=50, hop=4, format="c", optimize="size", max_ram=free.ram_bytes)
    assert free.hop_cycles < free.cycles < tight.hop_cycles
    assert (tight.verdict, tight.state_bytes) == ("fits", 0)
    assert any(re.search("whole windows.*RAM", note) for note in tight.notes)


def test_a_front_end_without_state_is_run_once_on_each_frame(tmp_path):
    builder, weights = Builder((16,)), np.random.default_rng(0).normal(size=(3, 16)) / 4
    front = builder.finish(
        builder.add(Abs(), builder.add(Dense(), builder.input, constant("w", weights), constant("b", np.zeros(3))))
    )
    both = front_end.joined(model_of(front), cnn(), Options.of(front_end="-", frame_hop=6, rate=100))
    both = windowing.with_hop(both, 24)
    x = noise(both, 500)
    features = np.abs(sliding_window_view(x[:394, 0], 16)[::6] @ weights.T)
    assert np.allclose(evaluate(both.graph, x[:394].T), evaluate(cnn().graph, features[None]), atol=0.05)
    program, code = load(both, tmp_path)
    assert program.stream.steps[0].nodes[0].output.shape[0] < 64
    assert_pushes_as_it_predicts(both, code, x)


def test_a_front_end_with_state_feeds_the_latest_frames_to_a_model_without(package, tmp_path):
    package("tflite_micro")
    content, size = signal_files.front_end(1)
    (path := tmp_path / "front.tflite").write_bytes(content)
    builder = Builder((5, 4))  # [band][frame]
    model = model_of(builder.finish(builder.add(Reshape((20,)), builder.input)))
    both = front_end.joined(frontends.load(path), model, Options.of(front_end=path, frame_hop=7, hop=14, rate=100))
    samples = np.random.default_rng(0).integers(-9000, 9000, size + 7 * 9).astype(np.int16)
    (features,) = runtimes.micro(content, [sliding_window_view(samples, size)[::7]], steps=10)
    calls = sliding_window_view(samples, size + 7)[None, ::14]
    assert np.array_equal(evaluate(both.graph, calls)[0, -1], features.reshape(10, 5)[-4:].T.ravel())
    assert np.array_equal(evaluate(both.graph, calls), both.source(calls.astype(np.float32)))


def test_the_public_wake_word_runs_from_raw_samples_as_in_tflite_micro(package, shared, tmp_path):
    package("tflite_micro")
    front, model = (shared / f"models/public/{name}.tflite" for name in ("audio_preprocessor", "wake_word"))
    both = front_end.joined(
        *map(frontends.load, (front, model)), Options.of(front_end=front, frame_hop=160, rate=16000)
    )
    samples = (sounds(8, 3040)[0].ravel() * 32768).astype(np.int16)
    (features,) = runtimes.micro(front.read_bytes(), [sliding_window_view(samples, 480)[::160]], steps=150)
    (scores,) = runtimes.micro(model.read_bytes(), [features.reshape(50, 3, 40)], steps=50)
    assert (both.spec.windowing.window_samples, both.spec.windowing.hop_samples) == (800, 480)
    assert len(np.unique(features)) > 100
    assert np.array_equal(
        evaluate(both.graph, sliding_window_view(samples, 800)[None, ::480]).ravel(), scores.ravel() / 256
    )


def test_an_authenticators_attempts_are_measured_at_the_hop_that_it_will_have(shared):
    authenticator, embedding = (
        frontends.load(shared / f"released/0.1.0/{n}.pt") for n in ("authenticator", "embedding")
    )
    usual, closer = (load_splits(stated(authenticator, hop=hop)).test for hop in (None, 10))
    assert (np.diff(usual.start[:2]), np.diff(closer.start[:2])) == (50, 10)
    with pytest.raises(InputError, match="enrolment"):
        stated(embedding, hop=10)


def test_a_step_in_strips_reads_the_kept_rows(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv1d(6, 16, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(16, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1)
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)).eval()
    np.savez(data := tmp_path / "x.npz", x=torch.randn(50, 6, 128))
    report = edgegait.compile(module, data=data, rate=50, hop=8, precision="int16", format="c", out=tmp_path / "out")
    assert "_kept_rows *state)" in next(tmp_path.glob("out/c/*.c")).read_text() and report.hop_cycles < report.cycles
