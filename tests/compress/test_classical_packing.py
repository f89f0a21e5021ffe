from dataclasses import replace

import numpy as np
import pytest
from sklearn import base, datasets, ensemble, neighbors, svm, tree

from edgegait import passes
from edgegait.backends import c
from edgegait.compress.classical import packing, svm_knn, trees
from edgegait.compress.classical.packing import pack
from edgegait.errors import InputError
from edgegait.frontends.sklearn import load
from edgegait.ir import evaluate
from edgegait.ops.svm_knn import Levels, Rbf
from edgegait.ops.trees import Trees
from tests.estimators import COMMON, data, fitted, scaled


def packed(estimator, x=None, **options):
    graph = passes.optimize(load(estimator).graph)
    return (pack(graph, **options) if options else packing.packed(graph, x))[0]


def has_levels(graph):
    return any(isinstance(node.op, Levels) for node in graph.nodes)


@pytest.mark.parametrize(("name", "classes"), COMMON)
def test_packing_keeps_the_answers(name, classes):
    estimator, (train, _, x) = fitted(name, classes), data(classes)
    scores = evaluate(packed(estimator, train), x)
    if base.is_regressor(estimator):
        assert abs(scores[:, 0] - estimator.predict(x)).mean() < 0.02 * estimator.predict(x).std()
    else:
        assert (np.array(load(estimator).spec.labels)[scores.argmax(1)] == estimator.predict(x)).mean() >= 0.98


def forest_on(x, seed=0):
    y = (x > np.median(x, 0)).sum(1) + np.random.default_rng(seed).integers(2, size=len(x))
    return ensemble.RandomForestClassifier(20, random_state=0), y


@pytest.mark.parametrize("unit", [1, 0.1, 0.5])
def test_readings_that_lie_on_thresholds_keep_their_side(unit):
    x = (np.random.default_rng(0).integers(0, 40, (1500, 4)) * unit).astype(np.float32)
    forest, y = forest_on(x)
    pipeline = scaled(forest).fit(x[:500], y[:500])
    assert has_levels(graph := packed(pipeline))
    assert (evaluate(graph, x).argmax(1) == pipeline.predict_proba(x).argmax(1)).mean() > 0.997


@pytest.mark.parametrize(("seed", "is_known"), [(0, True), (1, True), (4, True), (0, False), (4, False)])
def test_a_value_that_many_samples_share_keeps_its_side_of_a_histograms_cut(seed, is_known):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, 4)).astype(np.float32)
    is_imputed = rng.random(x.shape) < 0.2
    x = np.where(is_imputed, x.mean(0), x)
    y = (x > x.mean(0)).sum(1) + is_imputed.sum(1) / 2
    estimator = ensemble.HistGradientBoostingRegressor(max_iter=30, random_state=0).fit(x, y)
    node = passes.optimize(load(estimator).graph).nodes[-1]
    op = node.op if is_known else replace(node.op, cuts_at_quantiles=False)  # As from an ONNX file.
    result = trees.pack(op, Trees(*(tensor.values for tensor in node.inputs[1:])), 4)
    assert result.grid or seed == 1  # There two thresholds would share the level of that value.
    assert (result.run(x)[:, 0] - estimator.predict(x)).std() < 0.02 * y.std()


@pytest.mark.parametrize("decades", [0.1, 1, 4])
def test_a_feature_that_spans_many_decades_needs_no_scaling_by_hand(decades):
    x = 10 ** np.random.default_rng(0).normal(0, decades, (2500, 4)).astype(np.float32)
    forest, y = forest_on(x)
    forest.fit(x[:500], y[:500])
    assert (evaluate(packed(forest), x[500:]).argmax(1) == forest.predict(x[500:])).mean() >= 0.99


@pytest.mark.parametrize(("classes", "depth"), [(30, 4), (30, 2), (200, 2)])
def test_shallow_trees_with_mixed_leaves_keep_their_answers(classes, depth):
    rng = np.random.default_rng(depth)
    y = np.arange(5000) % classes
    x = (rng.normal(size=(classes, 8))[y] + rng.normal(0, 0.7, (5000, 8))).astype(np.float32)
    forest = ensemble.RandomForestClassifier(30, max_depth=depth, random_state=0).fit(x[:3000], y[:3000])
    assert (evaluate(packed(forest), x[3000:]).argmax(1) == forest.predict(x[3000:])).mean() >= 0.99


def test_extra_trees_are_held_to_a_finer_grid():
    x = np.random.default_rng(0).normal(size=(1500, 100)).astype(np.float32)
    graph = passes.optimize(load(ensemble.ExtraTreesClassifier(8, random_state=0).fit(x, np.arange(1500) % 20)).graph)
    op, forest = trees.pack_leaves(graph.nodes[-1].op, Trees(*(t.values for t in graph.nodes[-1].inputs[1:])))
    own, as_if_fitted = (trees.choose_grid(each, forest, 100) for each in (op, replace(op, random_thresholds=False)))
    assert own.op.bits > as_if_fitted.op.bits


def test_a_forest_that_learned_where_nan_goes_still_sends_it_there():
    x, y, _ = (part.copy() for part in data(4))
    x[y == 1, 2] = np.nan
    forest = ensemble.RandomForestClassifier(20, random_state=0).fit(x, y)
    assert (evaluate(packed(forest), x).argmax(1) == forest.predict(x)).all()


def test_a_split_of_a_voting_forest_takes_under_four_bytes():
    x, y, _ = data(4)
    forest = ensemble.ExtraTreesClassifier(60, random_state=0).fit(x, y)
    assert c.estimate(packed(forest), "size")[1] < 4 * sum(each.get_n_leaves() - 1 for each in forest)


def test_a_machine_that_8_bits_would_change_gets_16():
    x = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    x[0] = 300  # One outlier takes nearly all of the range.
    machine = svm.SVC(gamma=2).fit(x[:200], x[:200].prod(1) > 0)
    assert (evaluate(packed(machine), x).argmax(1) == machine.predict(x)).mean() > 0.99


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_an_svms_weights_make_up_for_its_rounded_vectors(classes, monkeypatch):
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(900, 6)).astype(np.float32)
    y = (x[:, :classes] + rng.normal(0, 0.5, (900, classes))).argmax(1)
    estimator = svm.SVC(C=10, decision_function_shape="ovo").fit(x[:600], y[:600])
    (node,) = (node for node in load(estimator).graph.nodes if isinstance(node.op, Rbf))
    constants, exact = [tensor.values for tensor in node.inputs[1:]], estimator.decision_function(x[600:])
    monkeypatch.setattr(svm_knn, "_is_faithful", lambda *_: True)
    compensated = svm_knn.pack(node.op, *constants)
    monkeypatch.setattr(svm_knn, "_compensated", lambda *arguments: arguments[-1])
    plain = svm_knn.pack(node.op, *constants)
    exact = np.stack([-exact, exact], 1) if classes == 2 else exact
    errors = [(each.run(x[600:]) - exact).std() for each in (compensated, plain)]
    assert errors[0] < 0.6 * errors[1]
    assert not compensated.constants[1][constants[1] == 0].any()


def test_without_data_a_machine_with_a_narrow_margin_keeps_its_answers():
    x, y = datasets.load_wine(return_X_y=True)
    for machine in svm.SVC(C=1e5).fit(x[::2], y[::2]), svm.OneClassSVM(gamma=1e-5, nu=0.1).fit(x[::2]):
        labels = np.array(load(machine).spec.labels)
        assert (labels[evaluate(packed(machine), x[1::2]).argmax(1)] == machine.predict(x[1::2])).mean() >= 0.98


@pytest.mark.parametrize(
    "estimator",
    [
        svm.SVR(C=1e4),
        neighbors.KNeighborsRegressor(1),
        tree.DecisionTreeRegressor(random_state=0),
        ensemble.RandomForestRegressor(3, random_state=0),
    ],
)
@pytest.mark.parametrize("decades", [0, 1])
def test_without_data_each_value_of_a_regressor_stays_within_3_percent(estimator, decades):
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(2400, 3))
    x = (10 ** (decades * logs) if decades else logs * [100, 3, 1]).astype(np.float32)
    y = logs.sum(1) if isinstance(estimator, svm.SVR) else np.stack([logs.sum(1), 1e-5 * logs[:, 0]], 1)
    expected = estimator.fit(x[:400], y[:400]).predict(x[400:]).reshape(2000, -1)
    errors = evaluate(packed(estimator), x[400:]) - expected
    assert (np.sqrt(np.square(errors).mean(0)) < 0.03 * expected.std(0)).all()


def test_keep_float():
    assert not has_levels(packed(fitted("rbf", 4), keep_float=["svc"]))
    with pytest.raises(InputError, match="no layer 'svm'"):
        packed(fitted("rbf", 4), keep_float=["svm"])
