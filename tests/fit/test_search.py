import json
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from edgegait.backends import c
from edgegait.cli import main
from edgegait.compress import clock, ptq
from edgegait.compress.calibration import calibrate
from edgegait.data.splits import Samples, Splits
from edgegait.fit.record import Footprint
from edgegait.fit.search import search
from edgegait.frontends import native
from edgegait.ir import evaluate
from edgegait.model import Model
from edgegait.ops.movement import Concat
from edgegait.ops.pooling import Reduce
from edgegait.spec import Calibration
from tests.compress.networks import Network


def wasteful_model():
    """A wide convolution that reads only channel 0, beside a costly LSTM that hardly counts."""
    net = Network((16, 3))
    pooled = net.add(Reduce("mean", (0,)), net.conv(net.input, 64, columns=np.array([1, 0, 0])))
    state = net.recurrent(net.input, 32, name="lstm", last_only=True)
    hidden = net.dense(net.add(Concat(0), pooled, state), 48, "hidden", columns=np.r_[np.ones(64), np.full(32, 0.01)])
    x = net.samples(500) + net.samples(500)[:, :1]
    weights = net.weights(3, 48)
    graph = net.finish(net.layer(net.DENSE, hidden, weights, -weights @ evaluate(net.finish(hidden), x).mean(0)))
    samples = Samples(x, evaluate(graph, x).argmax(1))
    # No test set: the search must not read one.
    return Model(graph, None, "test"), Splits(samples[:350], samples[350:], None, (), "")


def pessimistic(model):
    """Stands for linking, and finds more than the cost model does."""
    cycles, flash_bytes, ram_bytes = c.estimate(model.graph, model.spec.optimize)
    return Footprint(flash_bytes=round(1.15 * flash_bytes), ram_bytes=ram_bytes, latency_ms=cycles / 60_000)


def fit(model, splits, flash_bytes, latency_ms=None, **options):
    limits = Footprint(flash_bytes=flash_bytes, ram_bytes=50_000, latency_ms=latency_ms)
    return search(model, splits, limits, pessimistic, **{"seconds": 6, "optimize": "speed"} | options)


@pytest.fixture(scope="module", autouse=True)
def stopped_clock():
    """So that no result depends on this machine's speed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "time", SimpleNamespace(thread_time=lambda: 0.0))
        yield


@pytest.fixture(scope="module")
def problem():
    return wasteful_model()


@pytest.fixture(scope="module")
def found(problem):
    return fit(*problem, 6000, 0.5)


def test_the_winner_meets_the_limits_as_measured_and_keeps_its_accuracy(problem, found):
    (model, record), validation = found, problem[1].validation
    (chosen,) = (candidate for candidate in record.front if candidate.chosen)
    assert record.met
    assert chosen.cost == pessimistic(model)
    assert chosen.cost.flash_bytes <= 6000
    assert chosen.cost.latency_ms <= 0.5
    assert np.mean(evaluate(model.graph, validation.x).argmax(1) == validation.y) > 0.9
    assert "no branch through lstm" in record.summary
    assert "of 64 channels in conv" in record.summary


def test_the_front_runs_from_the_smallest_to_the_original(found):
    front = found[1].front
    assert front[0].cost.flash_bytes < 6000 < front[-1].cost.flash_bytes
    assert front[0].score < front[-1].score


def test_only_the_channel_that_is_read_is_missed(found):
    losses = {sensor.name: sensor.loss for sensor in found[1].sensors}
    assert losses["channel 0"] > 0.3
    assert max(losses["channel 1"], losses["channel 2"]) < 0.1


def test_a_seed_repeats(problem, found):
    assert fit(*problem, 6000, 0.5)[1] == found[1]


def test_an_impossible_budget_is_refused_without_training(problem, monkeypatch):
    monkeypatch.setattr("edgegait.fit.network_search.NetworkSearch", None)
    model, record = fit(*problem, 500)
    assert not record.met
    assert f"The smallest that can be reached needs {pessimistic(model)}" in record.summary


def test_when_time_runs_out_the_result_still_fits(problem, monkeypatch):
    monkeypatch.setattr(clock.time, "thread_time", count().__next__)
    _, record = fit(*problem, 6000, seconds=0.01)
    assert record.met
    assert "cut short" in record.summary


def test_a_float_result_and_no_labels(problem):
    model, splits = problem
    splits = replace(splits, train=Samples(splits.train.x), validation=Samples(splits.validation.x))
    model, record = fit(model, splits, 8000, quant="none", seconds=3)
    assert (record.met, record.metric, model.graph.is_quantized) == (True, "fidelity", False)
    assert max(candidate.score for candidate in record.front if candidate.fits) > 0.9


def test_a_model_that_arrived_quantized(problem):
    model, splits = problem
    graph = ptq.quantize(model.graph, calibrate(model.graph, splits.train.x))
    model, record = fit(replace(model, graph=graph), splits, 6000, seconds=3)
    assert record.met
    assert np.mean(evaluate(model.graph, splits.validation.x).argmax(1) == splits.validation.y) > 0.85


def test_four_bits_serve_where_no_channel_can_go():
    net = Network((256,))
    graph, x = net.finish(net.dense(net.input, 32, "wide")), net.samples()
    model, record = fit(Model(graph, None, "test"), Splits(Samples(x[:200]), Samples(x[200:]), None, (), ""), 10_000)
    assert record.met
    assert "4-bit weights in wide" in record.summary
    assert np.abs(model.graph.nodes[1].inputs[1].values).max() == 7


def test_a_layer_that_int8_ruins_is_kept_in_float():
    net = Network((8,))
    hidden, shared = net.dense(net.dense(net.input, 600, "wide"), 8, "calm"), net.weights(1, 8)
    twins = net.layer(net.DENSE, hidden, shared + net.weights(2, 8) / 300, np.zeros(2), name="fragile")
    graph = net.finish(net.layer(net.DENSE, twins, np.array([[300.0, -300.0]]), np.zeros(1), name="last"))
    x = net.samples()
    _, record = fit(Model(graph, None, "test"), Splits(Samples(x[:200]), Samples(x[200:]), None, (), ""), 9000)
    assert "float arithmetic in fragile, last" in record.summary


@pytest.fixture
def compile_(problem, tmp_path):
    model, splits = problem
    calibration = Calibration(ranges=calibrate(model.graph, splits.train.x))
    (tmp_path / "big.egm").write_bytes(native.dump(replace(model, calibration=calibration), tmp_path))
    np.savez(tmp_path / "data.npz", x=splits.development.x, y=splits.development.y)

    def run(*arguments, model="big.egm", data=True):
        options = ["--out", tmp_path / "out" / model, "--format", "c", "--json", *arguments]
        options += ["--data", tmp_path / "data.npz"] * data
        result = CliRunner().invoke(main, ["compile", *map(str, [tmp_path / model, *options])], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout) if result.exit_code < 2 else result.stderr

    return run


def test_the_command_fits_and_saves_a_model_that_costs_no_more(compile_):
    status, report = compile_("--fit", "--max-latency", "1ms", "--optimize", "speed", "--fit-seconds", "4")
    assert (status, report["verdict"]) == (0, "fits")
    assert report["latency_ms"] <= 1
    assert report["accuracy"]["drift"] < 0.1
    status, again = compile_(model="out/big.egm/big.egm", data=False)
    assert status == 0
    for key in "flash_bytes", "cycles":  # Where the search left the last layer in float, a reload folds its decoding.
        assert 0.97 * report[key] <= again[key] <= report[key]


def test_the_command_leaves_alone_what_fits_and_refuses_what_cannot(compile_, monkeypatch):
    monkeypatch.setattr("edgegait.compress.qat.train", None)  # A refusal does not wait for QAT.
    status, report = compile_("--fit")
    assert (status, report["fit"]) == (0, None)
    status, report = compile_("--fit", "--max-flash", "300", "--optimize", "speed", "--quant", "qat")
    assert (status, report["fit"]["met"]) == (1, False)
    status, message = compile_("--fit", "--max-flash", "5KiB", data=False)
    assert status == 2
    assert "--data" in message


def test_the_command_fails_if_what_fits_has_drifted_too_far(compile_):
    options = "--fit", "--max-latency", "0.15ms", "--optimize", "speed", "--fit-seconds", "0.01", "--max-drift", "0.01"
    status, report = compile_(*options)
    assert (status, report["verdict"]) == (1, "over_budget")
    assert [budget["name"] for budget in report["budgets"] if not budget["met"]] == ["drift"]
    assert len(report["fit"]["front"]) > 1
