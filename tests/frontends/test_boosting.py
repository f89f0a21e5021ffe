"""XGBoost and LightGBM. The expected values are the libraries' own predictions."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.datasets import load_digits

import edgegait
from edgegait import frontends, passes
from edgegait.compress.classical.packing import pack
from edgegait.errors import InputError, UnsupportedError
from edgegait.frontends.boosting import ubjson
from edgegait.ir import evaluate
from edgegait.ops.svm_knn import Levels
from edgegait.zoo.discovery import find_models
from tests.estimators import scaled

xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
KINDS = ["q", "q", "q", "c", "q", "c"]


@cache
def table():
    """x with missing values, zeros and two columns of categories; targets of each kind; and x to try."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1400, 6)).astype(np.float32)
    x[:, 3], x[:, 5] = rng.integers(9, size=1400), rng.integers(40, size=1400)
    x[rng.random(1400) < 0.3, 4] = 0
    value = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 3]) + (x[:, 5] % 3 == 0) + x[:, 2] + (x[:, 4] == 0)
    x[:, :4][rng.random((1400, 4)) < [0.1, 0, 0, 0.1]] = np.nan
    targets = {
        "two": 1 * (value > 1.2),
        "three": np.digitize(value, [0, 1.5]),
        "value": value + 50,
        "positive": np.exp(value / 3),
        "share": 1 / (1 + np.exp(-value)),
        "pair": np.stack([value, 100 * x[:, 4]], 1),
        "flags": 1 * np.stack([value > 1, x[:, 2] > 0, x[:, 4] < 0], 1),
    }
    probes = x[800:].copy()
    probes[rng.random(probes.shape) < 0.05] = np.nan
    probes[:40, [3, 5]] = rng.choice([-3, -1, -0.5, 0.5, 2.9, 39.5, 64, 1e6, 3e9], (40, 2))
    return x[:800], {kind: y[:800] for kind, y in targets.items()}, probes


def xgb(kind, **settings):
    return getattr(xgboost, f"XGB{kind}")(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1} | settings)


def lgbm(kind, **settings):
    usual = {"n_estimators": 8, "num_leaves": 12, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
    return getattr(lightgbm, f"LGBM{kind}")(**usual | settings)


CASES = {
    "xgboost two": (xgb("Classifier"), "two"),
    "xgboost three": (xgb("Classifier"), "three"),
    "xgboost softmax": (xgb("Classifier", objective="multi:softmax", num_parallel_tree=2, subsample=0.5), "three"),
    "xgboost base score": (xgb("Classifier", base_score=0.9, tree_method="exact", gamma=3), "two"),
    "xgboost hinge": (xgb("Classifier", objective="binary:hinge"), "two"),
    "xgboost categories": (xgb("Classifier", feature_types=KINDS, enable_categorical=True), "three"),
    "xgboost labels": (xgb("Classifier"), "flags"),
    "xgboost value": (xgb("Regressor"), "value"),
    "xgboost raw": (xgb("Regressor", objective="binary:logitraw"), "two"),
    "xgboost share": (xgb("Regressor", objective="reg:logistic"), "share"),
    "xgboost poisson": (xgb("Regressor", objective="count:poisson"), "positive"),
    "xgboost cox": (xgb("Regressor", objective="survival:cox"), "positive"),
    "xgboost quantiles": (xgb("Regressor", objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "value"),
    "xgboost pair": (xgb("Regressor"), "pair"),
    "xgboost vector leaves": (xgb("Regressor", multi_strategy="multi_output_tree"), "pair"),
    "xgboost dart": (xgb("Regressor", booster="dart", rate_drop=0.5), "value"),
    "xgboost linear": (xgb("Classifier", booster="gblinear", max_depth=None), "three"),
    "xgboost forest": (xgb("RFClassifier"), "three"),
    "lightgbm two": (lgbm("Classifier", sigmoid=0.7), "two"),
    "lightgbm three": (lgbm("Classifier"), "three"),
    "lightgbm one against all": (lgbm("Classifier", objective="multiclassova"), "three"),
    "lightgbm categories": (lgbm("Classifier"), "two"),
    "lightgbm zeros": (lgbm("Regressor", zero_as_missing=True), "value"),
    "lightgbm no missing": (lgbm("Regressor", use_missing=False), "value"),
    "lightgbm root": (lgbm("Regressor", reg_sqrt=True), "value"),
    "lightgbm tweedie": (lgbm("Regressor", objective="tweedie"), "positive"),
    "lightgbm intensity": (lgbm("Regressor", objective="cross_entropy_lambda"), "share"),
    "lightgbm forest": (lgbm("Classifier", boosting_type="rf", subsample=0.5, subsample_freq=1), "three"),
    "lightgbm bare leaf": (lgbm("Regressor", min_child_samples=900), "value"),
}


@cache
def fitted(name):
    (estimator, target), (x, targets, _) = CASES[name], table()
    return estimator.fit(x, targets[target], **{"categorical_feature": [3, 5]} if name == "lightgbm categories" else {})


def predictions(estimator, x):
    return (estimator.predict_proba(x) if is_classifier(estimator) else estimator.predict(x)).reshape(len(x), -1)


def saved(estimator, folder):
    if hasattr(estimator, "get_booster"):
        for name in "model.json", "model.ubj":
            estimator.save_model(folder / name)
    else:
        estimator.booster_.save_model(folder / "model.txt")
        (folder / "model.json").write_text(json.dumps(estimator.booster_.dump_model()))
    return sorted(folder.glob("model.*"))


def packed(estimator, **options):
    return pack(passes.optimize(frontends.load(estimator).graph), **options)[0]


def assert_predicts(source, x, expected):
    model = frontends.load(source)
    for found in evaluate(model.graph, x), model.source(x):
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_form_predicts_as_the_library(name, tmp_path):
    estimator, x = fitted(name), table()[2]
    booster = estimator.get_booster() if name.startswith("xgboost") else estimator.booster_
    for source in estimator, booster, *saved(estimator, tmp_path):
        assert_predicts(source, x, predictions(estimator, x))


@pytest.mark.parametrize("name", ["xgboost categories", "xgboost value", "lightgbm categories", "lightgbm zeros"])
def test_packing_keeps_missing_values_and_categories(name):
    estimator, x = fitted(name), table()[2]
    graph, expected = packed(estimator, least_bits=16), predictions(estimator, x)
    assert any(isinstance(node.op, Levels) for node in graph.nodes)
    assert (abs(evaluate(graph, x) - expected).max(1) < 0.002 * expected.std()).mean() >= 0.995


def test_leaves_take_one_byte_only_where_that_hardly_shows():
    x = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
    smooth = np.sin(x).sum(1)
    for y, bits in (smooth, 8), (smooth + 500 * (x[:, 0] > 2.2), 16):
        estimator = xgb("Regressor", n_estimators=40).fit(x[:1000], y[:1000])
        graph, (note,) = pack(passes.optimize(frontends.load(estimator).graph))
        ordinary = x[1000:][x[1000:, 0] < 2]
        assert f"take {bits} bits" in note
        assert np.median(abs(evaluate(graph, ordinary) - predictions(estimator, ordinary))) < 0.01 * smooth.std()


@pytest.mark.parametrize("marker", [0, -999.0])
def test_another_marker_of_missing_values(marker):
    x, targets, probes = table()
    estimator = xgb("Regressor", missing=marker).fit(np.nan_to_num(x, nan=marker), targets["value"])
    probes = np.concatenate([probes, np.nan_to_num(probes, nan=marker)])
    assert_predicts(estimator, probes, predictions(estimator, probes))


def test_early_stopping_counts_as_in_whatever_saved_the_model(tmp_path):
    x, targets, probes = table()
    y, settings = targets["three"], {"n_estimators": 60, "learning_rate": 1.0, "early_stopping_rounds": 3}
    for estimator in xgb("Classifier", **settings), lgbm("Classifier", **settings):
        estimator.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])])
        (folder := tmp_path / type(estimator).__name__).mkdir()
        for source in estimator, *saved(estimator, folder):
            assert_predicts(source, probes, predictions(estimator, probes))
    booster = xgboost.Booster(model_file=tmp_path / "XGBClassifier/model.json")
    booster.set_attr(scikit_learn=None)
    booster.save_model(tmp_path / "bare.json")
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    assert_predicts(tmp_path / "bare.json", probes, booster.predict(xgboost.DMatrix(probes)))


def test_categories_of_a_data_frame_are_given_by_their_codes():
    x, targets, _ = table()
    frame = pd.DataFrame({"a": x[:, 0], "kind": pd.Categorical.from_codes(x[:, 5].astype(int) % 4, list("wxyz"))})
    for estimator in xgb("Regressor", enable_categorical=True), lgbm("Regressor"):
        expected = estimator.fit(frame, targets["value"]).predict(frame)[:, None]
        assert_predicts(estimator, np.stack([x[:, 0], x[:, 5] % 4], 1), expected)
        assert any("code" in note for note in frontends.load(estimator).notes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_readings_that_lie_on_a_cut_keep_their_side_behind_a_scaler(dtype):
    x, y = load_digits(return_X_y=True)
    x = (x[:500] / 10).astype(dtype)
    pipeline = scaled(xgb("Regressor")).fit(x, y[:500])
    assert_predicts(pipeline, x, predictions(pipeline, x))
    np.testing.assert_allclose(evaluate(packed(pipeline, least_bits=16), x), predictions(pipeline, x), atol=1e-3)


def test_files_compile_without_the_libraries_or_torch(tmp_path):
    paths = []
    for name in "xgboost categories", "lightgbm zeros":
        (folder := tmp_path / name).mkdir()
        paths.append(str(saved(fitted(name), folder)[-1]))
    script = (
        "import sys; sys.modules.update(xgboost=None, lightgbm=None); import edgegait\n"
        "for path in sys.argv[1:]:\n"
        "    report = edgegait.compile(path, format='c,onnx,m2cgen', out=path + '.out')\n"
        "    assert report.verdict == 'fits' and all(output.written for output in report.outputs), report.outputs\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


def test_files_as_editors_and_git_leave_them(tmp_path):
    x = table()[2]
    for name in "xgboost three", "lightgbm categories":
        for path in saved(fitted(name), tmp_path):
            if path.suffix == ".ubj" or (path.suffix == ".txt") != name.startswith("lightgbm"):
                continue
            text = path.read_text()
            text = json.dumps(json.loads(text), indent=2, sort_keys=True) if path.suffix == ".json" else text
            path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
            assert_predicts(path, x, predictions(fitted(name), x))


def test_a_search_takes_no_stray_text_for_a_model(tmp_path):
    models = saved(fitted("xgboost two"), tmp_path)
    fitted("lightgbm two").booster_.save_model(tmp_path / "trees.txt")
    (tmp_path / "settings.json").write_text(fitted("xgboost two").get_booster().save_config())
    (tmp_path / "notes.txt").write_text("tree\nand more")
    (tmp_path / "report.json").write_text('{"name": "tree"}')
    assert {path.name for path in find_models(".", tmp_path)} == {*(path.name for path in models), "trees.txt"}


def test_following_each_refusals_advice(tmp_path):
    x, targets, _ = table()
    with pytest.raises(UnsupportedError, match="linear_tree=False"):
        frontends.load(lgbm("Regressor", linear_tree=True).fit(x, targets["value"]))
    assert frontends.load(lgbm("Regressor", linear_tree=False).fit(x, targets["value"]))

    custom = lgbm("Classifier", objective=lambda y, sums: (sums - y, np.ones_like(sums))).fit(x, targets["two"])
    with pytest.raises(UnsupportedError, match="its booster_"):
        frontends.load(custom)
    assert_predicts(custom.booster_, x, custom.booster_.predict(x)[:, None])

    booster = fitted("xgboost two").get_booster()
    booster.dump_model(tmp_path / "m.json", dump_format="json")
    with pytest.raises(InputError, match="save_model"):
        frontends.load(tmp_path / "m.json")
    booster.save_model(tmp_path / "m.json")
    assert frontends.load(tmp_path / "m.json").spec.labels == (0, 1)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("left_children", 99, "no child"), ("right_children", 1, "do not form trees"), ("split_indices", 6, "not there")],
)
def test_a_damaged_tree_is_named(field, value, message, tmp_path):
    document = json.loads(fitted("xgboost two").get_booster().save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][1] = value
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        frontends.load(tmp_path / "m.json")


def test_ubjson_is_read_as_the_same_models_json():
    booster = fitted("xgboost categories").get_booster()
    found, expected = (
        document["learner"]["gradient_booster"]["model"]["trees"][-1]
        for document in (ubjson.loads(bytes(booster.save_raw("ubj"))), json.loads(booster.save_raw("json")))
    )
    assert found.pop("tree_param") == expected.pop("tree_param") and found.keys() == expected.keys()
    assert all(np.array_equal(np.float32(found[key]), np.float32(expected[key])) for key in expected)


@pytest.mark.parametrize(
    "content", [b"[" * 99, b"[#L\x7f" + b"\xff" * 7, b"[$d#L\x7f" + b"\xff" * 7, b"[$Z#i\x09", b"Si\xff"]
)
def test_ubjson_that_claims_too_much_is_refused_at_once(content):
    with pytest.raises(ValueError):
        ubjson.loads(content)


@pytest.mark.parametrize("form", ["xgboost", "lightgbm", "file"])
def test_choosing_features_and_fitting(form, tmp_path):
    x, targets, _ = table()
    y, kind = targets["two"], lgbm if form == "lightgbm" else xgb
    model = kind("Classifier", n_estimators=40, early_stopping_rounds=20).fit(x, y, eval_set=[(x, y)])
    model = saved(model, tmp_path)[0] if form == "file" else model
    np.savez(tmp_path / "data.npz", x=x, y=y)
    report = edgegait.compile(model, data=tmp_path / "data.npz", format="c", features=4, fit=True, max_flash=1500)
    assert len(report.selection.kept) == 4 and report.fit.met and report.outputs[0].flash_bytes <= 1500
    assert report.accuracy.deployed > 0.6  # Chance is 0.5. Neighbouring budgets give from 0.64 to 0.71.
