"""The parts of gaitnet's embedding, and its scorer."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from edgegait.backends import c
from edgegait.compress import ptq
from edgegait.compress.calibration import calibrate
from edgegait.device import host, measure
from edgegait.domains.templates import SLOTS, UNIT, Templates
from edgegait.frontends.emitter import Emitter
from edgegait.gait.verification import scorers
from edgegait.ir import Builder, evaluate
from edgegait.ops.gait import GravityFrame, Rms
from edgegait.spec import Precision
from tests.graphs import model_of


def windows(count, samples=30):
    return (np.random.default_rng(0).normal(size=(count, samples, 6)) * np.repeat([0.4, 60], 3) + np.eye(6)[2]).astype(
        np.float32
    )


@pytest.mark.parametrize("axes", [3, 6])
def test_no_rotation_changes_the_gravity_frame(axes):
    x = windows(4)[..., :axes]
    for turn in Rotation.random(5, 0):
        turned = turn.apply(x.reshape(-1, 3)).reshape(x.shape)
        np.testing.assert_allclose(GravityFrame().forward(turned), GravityFrame().forward(x), rtol=1e-3, atol=1e-3)


def test_the_gravity_frame_of_an_upright_sensor_is_its_polar_form():
    x = windows(3).astype(float)
    x[..., :2] -= x[..., :2].mean(1, keepdims=True)
    a, w = x[..., 0] + 1j * x[..., 1], x[..., 3] + 1j * x[..., 4]
    between = np.sqrt(abs(a * w)) * np.exp(1j * np.angle(w / a))
    expected = np.stack([x[..., 2], abs(a), x[..., 5], abs(w), between.real, between.imag], 2)
    np.testing.assert_allclose(GravityFrame().forward(x), expected, atol=1e-3)


@pytest.mark.parametrize(("samples", "axes", "width"), [(1, 6, 4), (30, 3, 8), (300, 6, 12), (17, 6, 5)])
def test_the_kernels_give_the_reference_on_the_board_and_the_host(samples, axes, width):
    builder, x = Builder((samples, axes)), windows(8, samples)[..., :axes]
    layer = Emitter(builder, "net")
    frame = layer.add(GravityFrame(), builder.input)
    mixed = layer.dense(frame, np.random.default_rng(0).normal(size=(width, frame.width)))
    graph = builder.finish(layer.add(Rms(), mixed))
    values = evaluate(builder.finish(mixed), x)
    np.testing.assert_allclose(evaluate(graph, x), np.linalg.norm(values, axis=1) / samples**0.5, rtol=1e-4)
    for each in graph, ptq.quantize(graph, calibrate(graph, x[:4] / 2), Precision(scales_inputs=True)):
        program = c.generate(model_of(each), "net")
        np.testing.assert_array_equal(measure(program, each, x[:2]).scores, host.run(program, x[:2])[0])


def clusters(sizes, spreads, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    points = np.eye(32)[labels] + rng.normal(size=(len(labels), 32)) * np.take(spreads, labels)[:, None]
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), labels


def test_one_pass_finds_the_mean_of_each_kind_of_gait():
    points, labels = clusters([30] * SLOTS, [0.02] * SLOTS)
    found = Templates.of(points)
    expected = np.array([points[labels == label].mean(0) for label in range(SLOTS)])
    assert found.counts.tolist() == [30] * SLOTS
    assert cdist(expected, found.means / UNIT).min(1).max() < 2e-3


def test_a_tight_template_is_stricter_than_a_loose_one():
    found = Templates(np.int16(np.eye(32)[:2] * [[0.99 * UNIT], [0.7 * UNIT]]), np.uint16([200, 200]))
    near_tight, near_loose = found.scores(0.8 * np.eye(32)[:2] + 0.6 * np.eye(32)[9])
    # The spreads, with ten windows at their mean of 0.155, are 3.55 / 210 and 61.55 / 210.
    assert (near_tight, near_loose) == pytest.approx(
        -np.log(0.2 / np.array([3.55 / 210, 61.55 / 210]) ** 0.25), abs=2e-3
    )


def test_a_verifiers_graph_scores_as_the_templates_do():
    owner, probes = clusters([40, 40], [0.05, 0.2])[0], clusters([5] * 4, [0.1] * 4, seed=1)[0]
    np.testing.assert_allclose(
        evaluate(scorers.fit("templates", owner, owner), probes)[:, 0], Templates.of(owner).scores(probes), atol=1e-4
    )
