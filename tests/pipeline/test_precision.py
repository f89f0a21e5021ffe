"""Default compression repairs what int8 would damage, and says so where it cannot. The data is synthetic."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch import nn

import edgegait
from edgegait import frontends
from edgegait.compress import ptq
from edgegait.compress.calibration import calibrate
from edgegait.errors import InputError
from edgegait.fit import precision_search
from edgegait.ir import evaluate
from edgegait.ops.conversion import Cast, Encode
from edgegait.ops.movement import Concat
from edgegait.ops.ranking import TopK
from edgegait.passes import optimize
from edgegait.spec import Precision
from edgegait.stored import egm
from tests import caller
from tests.compress.networks import Network
from tests.graphs import model_of
from tests.pipeline.models import CENTRES, classifier, cli, samples, save

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(3000, 8)))
WEIGHTS = RANDOM.normal(size=(3, 8))


def dense(path, weights, bias=0):
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"], "head", transB=1)
    return save(path, [node], weights.shape[1:], w=weights, b=np.broadcast_to(bias, len(weights)))


def compiled(folder, model, arrays, **options):
    np.savez(folder / "d.npz", **arrays)
    return edgegait.compile(model, data=folder / "d.npz", name="net", format="c", out=folder / "out", **options)


def errors(folder, x, exact):
    """Of the written C, in standard deviations of each output."""
    return np.sqrt(np.mean((caller.predict(folder / "out/c", x)[0] - exact) ** 2, 0)) / exact.std(0)


def test_outputs_in_different_units_each_get_a_scale(tmp_path):
    weights, bias = WEIGHTS * [[1000], [1], [0.001]], [0, 500, 0]
    report = compiled(tmp_path, dense(tmp_path / "m.onnx", weights, bias), {"x": X}, precision="int8")
    assert report.verdict == "fits"
    assert "each output value" in report.repairs[0].action and "standard deviation" in report.repairs[0].cause
    assert errors(tmp_path, X[:300], X[:300] @ weights.T + bias).max() < 0.03


def small_difference(folder):
    """Its output is what is left of two large inputs."""
    x = X[:, :2] @ np.float32([[1, 1], [0, 0.01]])
    return dense(folder / "m.onnx", np.array([[-1, 1]])), x, x[:, 1:] - x[:, :1]


def test_a_layer_that_int8_ruins_is_raised(tmp_path):
    model, x, exact = small_difference(tmp_path)
    report = compiled(tmp_path, model, {"x": x})
    assert (report.verdict, report.accuracy.damage) == ("fits", None)
    assert "head" in report.repairs[-1].action
    assert errors(tmp_path, x[:300], exact[:300]).max() < 0.03


def test_a_ruined_model_is_no_fit(tmp_path):
    model, x, exact = small_difference(tmp_path)
    report = compiled(tmp_path, model, {"x": x}, precision="int8")
    assert (report.verdict, report.exit_status) == ("inaccurate", 1)
    measured = errors(tmp_path, x[:600], exact[:600])[0]
    assert report.accuracy.values[0].error_against_source == pytest.approx(measured, rel=0.15)
    assert measured > 0.5


def test_a_classifier_that_int8_serves_stays_int8(tmp_path):
    report = edgegait.compile(classifier(tmp_path / "m.onnx"), data=samples(tmp_path / "d.npz"), format="c")
    assert (report.verdict, report.repairs, report.model.outputs[0].dtype) == ("fits", (), "int8")


@pytest.mark.parametrize("seed", range(3))
def test_few_samples_leave_room_for_unseen_extremes(seed, tmp_path):
    x = np.float32(np.random.default_rng(seed).gamma(3, size=(1080, 8)))
    compiled(tmp_path, dense(tmp_path / "m.onnx", WEIGHTS), {"x": x[:60], "x_test": x[60:80]}, task="regress")
    assert errors(tmp_path, x[80:], x[80:] @ WEIGHTS.T).max() < 0.03


class Reconstruction(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8, bias=False)
        self.project.weight.data = torch.diag(torch.tensor([1.0] * 4 + [0.0] * 4))

    def forward(self, x):
        error = self.project(x) - x
        return (error * error).mean(1, keepdim=True)


def test_an_anomaly_score_leaves_the_range_of_healthy_data(tmp_path):
    healthy = X * np.float32([1] * 4 + [0.05] * 4)
    test, y = np.concatenate([healthy[:100], X[100:200]]), np.arange(200) // 100
    arrays = {"x": healthy[200:], "y": np.zeros(2800, int), "x_test": test, "y_test": y}
    model = Reconstruction().eval().requires_grad_(False)
    report = compiled(tmp_path, model, arrays, task="anomaly", threshold=0.05)
    expected = model(torch.tensor(test)).numpy()[:, 0] >= 0.05
    assert (report.verdict, report.accuracy.metric) == ("fits", "AUC")
    assert report.accuracy.alarms.source == expected.sum() > 90
    np.testing.assert_array_equal(caller.predict(tmp_path / "out/c", test)[1], expected)


@pytest.mark.parametrize(
    ("y", "option", "task", "metric"),
    [
        (None, None, None, "R² against the source"),
        (None, "classify", "classify", "agreement with the source"),
        ((X @ WEIGHTS.T).argmax(1), None, "classify", "weighted F1"),
        (np.eye(3)[(X @ WEIGHTS.T).argmax(1)], None, "classify", "weighted F1"),
        (X @ WEIGHTS.T > 0, None, "multilabel", "macro F1"),
        (X @ WEIGHTS.T, None, "regress", "R²"),
        ((X @ WEIGHTS.T).argmax(1), "embed", "embed", "EER"),
    ],
)
def test_the_metric_follows_the_meaning(y, option, task, metric, tmp_path):
    arrays = {"x": X[:800]} | ({} if y is None else {"y": y[:800]})
    accuracy = compiled(tmp_path, dense(tmp_path / "m.onnx", WEIGHTS), arrays, task=option).accuracy
    assert (accuracy.task, accuracy.metric, accuracy.damage) == (task, metric, None)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_test": CENTRES, "y_test": np.arange(4)}, "only 4 test samples"),
        ({"x_test": np.ones((50, 16)), "y_test": np.arange(50) % 4}, "same output"),
        ({"y_test": np.arange(400) % 4}, "at chance"),
    ],
)
def test_evidence_that_means_nothing_passes_no_gate(arrays, cause, tmp_path):
    model, data = classifier(tmp_path / "m.onnx"), samples(tmp_path / "d.npz", **arrays)
    assert cause in edgegait.compile(model, data=data, format="c").reason
    with pytest.raises(InputError, match=cause):
        edgegait.compile(model, data=data, format="c", max_drift="1%")


def test_a_float_model_without_data_is_sized(tmp_path):
    model = classifier(tmp_path / "m.onnx")
    sized = edgegait.compile(model, out=tmp_path / "out")
    real = edgegait.compile(model, data=samples(tmp_path / "d.npz"))
    assert sized.sizing_only and "accuracy was not checked" in sized.reason
    assert {path.stem for path in (tmp_path / "out").glob("[!.]*")} == {"report"}
    for cost in "flash_bytes", "ram_bytes", "cycles":
        assert getattr(sized, cost) == pytest.approx(getattr(real, cost), rel=0.15)
    with pytest.raises(InputError, match="--data"):
        edgegait.compile(model, format="c")


def test_a_fitted_file_remembers_what_fitting_lost(tmp_path):
    data, options = samples(tmp_path / "d.npz"), {"name": "net", "format": "c", "max_drift": "50%"}
    net = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 4))
    x, y = (torch.tensor(np.load(data)[name]) for name in "xy")
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(20):
        optimizer.zero_grad(), nn.functional.cross_entropy(net(x), y).backward(), optimizer.step()
    fitted = edgegait.compile(net, data=data, fit=True, fit_seconds=3, max_ram=200, out=tmp_path, **options).accuracy
    again = edgegait.compile(tmp_path / "net.egm", data=data, **options).accuracy
    assert again.earlier_drift == fitted.drift != 0
    assert (again.source, again.drift) == pytest.approx((fitted.source, fitted.drift))


def test_an_index_is_right_or_wrong(tmp_path):
    net = Network((8,), 0)
    graph = net.finish(net.add(Cast("float32"), net.add(TopK(1), net.dense(net.input, 30))))
    (tmp_path / "m.egm").write_bytes(egm.dump(model_of(graph)))
    report = compiled(tmp_path, tmp_path / "m.egm", {"x": X[:2000], "x_test": X[2000:]})
    agreement = np.mean(caller.predict(tmp_path / "out/c", X[2000:])[0] == evaluate(graph, X[2000:]))
    assert (report.verdict, report.accuracy.metric) == ("fits", "agreement with the source")
    assert report.accuracy.deployed == pytest.approx(agreement) and agreement > 0.98


def test_a_batch_finds_each_models_own_data(tmp_path):
    classifier(tmp_path / "with.onnx"), classifier(tmp_path / "without.onnx"), samples(tmp_path / "with.npz")
    assert cli("batch", tmp_path, "--out", tmp_path / "out", "--jobs", 1, "--no-cache").exit_code == 0
    assert [(tmp_path / "out" / name / "c").exists() for name in ("with", "without")] == [True, False]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "no array named x0"),
        ({"x0": X, "x1": X[:9, :1]}, r"\[3000\] and \[9\] samples"),
        ({"x0": X, "x1": X[:, :2]}, r"takes \[1\] as weight"),
        ({"x0": X, "weight": X[:, :1], "y": X}, "not for which output"),
    ],
)
def test_data_that_does_not_match_the_ports_names_the_cause(arrays, message, tmp_path):
    net = Network((8,), 0)
    joined = net.add(Concat(0), net.input, net.add_input((1,), "weight"))
    (tmp_path / "m.egm").write_bytes(egm.dump(model_of(net.finish(net.dense(joined, 2), net.dense(joined, 3)))))
    with pytest.raises(InputError, match=message):
        compiled(tmp_path, tmp_path / "m.egm", arrays)


class Statistics(nn.Module):
    """Float and integer branches meet, and a reshape lies between a root and the layer that reads it."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(7, 3)

    def forward(self, x):
        peak = x.norm(dim=1).max(-1, keepdim=True)[0]
        return self.head(torch.cat([x.diff(dim=-1).abs().mean(-1), peak, x.var(-1).log1p()], 1))


def test_values_are_rounded_once_on_their_way_into_an_encode(tmp_path):
    torch.manual_seed(1)
    module, x = Statistics().eval(), torch.randn(200, 3, 25)
    graph = optimize(frontends.load(module, input_shape=(3, 25)).graph)
    rounded = ptq.quantize(graph, calibrate(graph, x.numpy()), Precision(scales_inputs=True))
    for node in (node for node in rounded.nodes if isinstance(node.op, Encode)):
        assert not any(each.is_quantized for each in rounded.needed_for(node.inputs[:1]))
    assert compiled(tmp_path, module, {"x": x.numpy()}).verdict == "fits"
    assert errors(tmp_path, x.numpy(), module(x).detach().numpy()).max() < 0.03


def test_the_search_ends_if_no_precision_removes_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(precision_search, "_is_removed", lambda *_: False)
    model, x, _ = small_difference(tmp_path)
    assert compiled(tmp_path, model, {"x": x}).verdict == "fits"


class Cancelling(nn.Module):
    def forward(self, x):
        return (x - x.mean(2, keepdim=True)).sum(2) + x[:, :, 0]


def test_a_sum_that_cancels_fails_no_check(tmp_path):
    x = 100 * X[:2560].reshape(-1, 4, 32)
    np.savez(tmp_path / "d.npz", x=x)
    report = edgegait.compile(Cancelling(), data=tmp_path / "d.npz", quant="none", name="net", out=tmp_path / "out")
    assert report.verdict == "fits"
    assert caller.predict(tmp_path / "out/c", x)[0] == pytest.approx(x[:, :, 0], abs=0.01)


def test_the_callers_handling_of_float_errors_changes_nothing(tmp_path):
    model = dense(tmp_path / "m.onnx", WEIGHTS * [[1], [1], [1e-36]])
    usual = compiled(tmp_path, model, {"x": X})
    with np.errstate(all="raise"):
        assert compiled(tmp_path, model, {"x": X}).model == usual.model
