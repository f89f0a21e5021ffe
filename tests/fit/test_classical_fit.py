"""`--features`, and `--fit` for scikit-learn's models, on synthetic data."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from scipy.spatial.distance import pdist
from sklearn import decomposition, ensemble, feature_selection, neighbors, neural_network, preprocessing, svm, tree
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import edgegait
from edgegait.backends import c
from edgegait.compress.classical import ranking
from edgegait.compress.classical.whitening import whitening
from edgegait.data.splits import Samples, Splits
from edgegait.errors import InputError
from edgegait.features import GaitFeatures
from edgegait.fit.features import minimize
from edgegait.fit.record import Footprint
from edgegait.fit.search import search
from edgegait.frontends.sklearn import load
from edgegait.ir import evaluate
from tests.estimators import LABELS, scaled


def vectors():
    """Of 20 features, the first 4 tell the classes apart."""
    x, y = make_classification(
        900, 20, n_informative=4, n_redundant=0, n_classes=4, class_sep=2, flip_y=0, shuffle=False, random_state=0
    )
    samples = Samples(x.astype(np.float32), y)[np.random.default_rng(0).permutation(900)]
    return Splits(samples[:450], samples[450:700], samples[700:], tuple(LABELS), "synthetic")


def walks():
    """Only the gyroscope's y axis knows who is walking."""
    rng = np.random.default_rng(0)
    y = (np.arange(400) % 4 == 0).astype(int)
    x = rng.normal(size=(400, 20, 6)).astype(np.float32)
    x[:, :, 4] *= 1 + 3 * y[:, None]
    samples = Samples(x, y)
    return Splits(samples[:200], samples[200:300], samples[300:], ("impostor", "owner"), "synthetic")


def model_of(estimator, splits):
    return load(estimator.fit(splits.development.x, np.array(splits.labels)[splits.development.y]))


def accuracy(model, splits):
    return np.mean(model.signature.decide(splits.test.x, evaluate(model.graph, splits.test.x)) == splits.test.y)


def blind(splits):
    return replace(splits, test=None)


def estimated(model):
    cycles, flash_bytes, ram_bytes = c.estimate(model.graph, model.spec.optimize or "speed")
    return Footprint(flash_bytes=flash_bytes, ram_bytes=ram_bytes, latency_ms=cycles / 64e3)


def test_the_ranking_passes_over_copies_and_features_that_move_between_sessions():
    rng = np.random.default_rng(0)
    person, session = np.divmod(np.arange(4000) % 40, 2)
    traits, noise = rng.normal(size=(3, 20))[:, person], rng.normal(size=(4, 4000))
    strong, weak = traits[0] + 0.2 * noise[0], traits[1] + 0.3 * noise[1]
    drifting = traits[2] + 2 * rng.normal(size=(20, 2))[person, session] + 0.01 * noise[2]
    table = np.stack([strong, 2 * strong + 0.01 * noise[3], drifting, weak, np.zeros(4000)], 1)

    def best_two(prices):
        return list(islice(ranking.by_stability(table, person, lambda _: np.array(prices)), 2))

    assert best_two([1, 2, 1, 1, 1]) == [0, 3] and best_two([2, 1, 1, 1, 1]) == [1, 3]
    assert list(ranking.by_mutual_information(table, person, 0)) == [2, 0, 3, 4]


@pytest.mark.parametrize("selector", ["stable", "mi"])
def test_a_strangers_pipeline_keeps_its_input_and_labels(selector):
    splits = vectors()
    given = model_of(scaled(feature_selection.SelectKBest(k=15), decomposition.PCA(10), svm.SVC()), splits)
    model, selection = minimize(given, blind(splits), 4, selector, 10**6)
    assert selection.kept == ("x0", "x1", "x2", "x3")
    assert (model.graph.input.shape, model.spec.labels) == ((20,), tuple(LABELS))
    assert accuracy(model, splits) > max(0.9, accuracy(given, splits))


def test_auto_stops_at_the_cheapest_safe_set():
    splits = vectors()
    _, selection = minimize(model_of(scaled(svm.SVC()), splits), blind(splits), "auto", "stable", 10**6)
    *_, too_few, chosen, everything = selection.curve
    assert chosen.chosen and everything.features == 20 and set(selection.kept) <= {"x0", "x1", "x2", "x3"}
    assert too_few.score < selection.baseline - 0.01 <= chosen.score


def test_a_regressor():
    splits = vectors()
    train, validation = (replace(part, y=3 * part.x[:, 7] - part.x[:, 9]) for part in (splits.train, splits.validation))
    given = load(scaled(neighbors.KNeighborsRegressor()).fit(train.x, train.y))
    _, selection = minimize(given, Splits(train, validation, None, (), ""), 2, "stable", 10**6)
    assert (selection.metric, selection.kept) == ("R²", ("x7", "x9"))


def authenticator(splits):
    steps = GaitFeatures(10, 20), preprocessing.MinMaxScaler(), SMOTE(random_state=0), svm.SVC()
    model = model_of(make_pipeline(*steps), splits)
    return replace(model, spec=model.spec.model_copy(update={"threshold": 9.0}))


def test_an_authenticator_gets_its_own_features_and_a_new_threshold():
    splits = walks()
    model, selection = minimize(authenticator(splits), blind(splits), 2, "stable", 10**6)
    assert selection.metric == "1 - EER" and any(name.startswith("gyro_") for name in selection.kept)
    assert accuracy(model, splits) > 0.95
    assert len(model.graph.nodes) < 16
    assert len(minimize(authenticator(splits), blind(splits), "auto", "stable", 10**6)[1].kept) == 48


def test_the_ranking_passes_over_a_feature_that_turning_the_sensor_would_move():
    rng = np.random.default_rng(0)
    person = np.arange(2000) % 20
    table = rng.normal(size=(20, 2))[person] + rng.normal(size=(2000, 2)) * [0.1, 0.4]
    shifts = rng.normal(size=(2000, 2)) * [1, 0]
    assert next(ranking.by_stability(table, person, lambda _: np.ones(2))) == 0
    assert next(ranking.by_stability(table, person, lambda _: np.ones(2), shifts)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_whitening_evens_out_the_spread_within_recordings(seed):
    rng = np.random.default_rng(seed)
    recording, mixing = np.arange(6000) % 30, np.eye(4) + 0.7 * rng.uniform(size=(4, 4))
    noise, shifts = rng.normal(size=(2, 6000, 4)) @ mixing * [1, 10, 100, 0]
    table = (rng.normal(size=(30, 4))[recording] * [1, 10, 100, 0] + noise + 7).astype(np.float32)
    projection = whitening(table, shifts, recording.astype(str))
    white = projection.transform(table)
    assert pdist(white[:900], "sqeuclidean").mean() == pytest.approx(pdist(table[:900], "sqeuclidean").mean(), rel=0.1)
    # By scikit-learn: the covariance within recordings, with the shifts and the ridge added.
    within = LinearDiscriminantAnalysis(store_covariance=True).fit(table[:, :3], recording).covariance_
    nuisance = within + np.cov(shifts[:, :3].T) + ranking.RIDGE * np.diag(table[:, :3].var(0))
    metric = (projection.components.T @ projection.components)[:3, :3]
    assert np.ptp(np.log(np.linalg.eigvals(metric @ nuisance).real)) < 0.01


def test_validation_is_not_flattered_by_features_that_were_chosen_on_it():
    rng = np.random.default_rng(0)
    samples = Samples(rng.normal(size=(260, 1500)).astype(np.float32), np.arange(260) % 2)
    splits = Splits(samples[:60], samples[60:], None, ("a", "b"), "noise")
    _, selection = minimize(model_of(svm.SVC(), splits), splits, 24, "stable", 10**6)
    assert selection.curve[0].score < 0.6


@pytest.mark.parametrize("selector", ["stable", "mi"])
def test_an_svm_on_raw_windows_is_whitened_and_can_then_be_fitted(selector):
    splits = walks()
    model, selection = minimize(authenticator(splits), blind(splits), 8, selector, 10**6)
    assert ("whitened" in selection.summary) == ("whitening" in model.estimator.named_steps) == (selector == "stable")
    np.testing.assert_allclose(evaluate(model.graph, splits.test.x), model.source(splits.test.x), atol=1e-3)
    limits = Footprint(flash_bytes=estimated(model).flash_bytes - 300, ram_bytes=9999)
    smaller, fit = search(model, blind(splits), limits, estimated)
    assert fit.met and accuracy(smaller, splits) > 0.95


def test_what_cannot_be_done_is_said():
    splits = vectors()
    with pytest.raises(InputError, match="only 20 features"):
        minimize(model_of(svm.SVC(), splits), splits, 21, "stable", 10**6)
    with pytest.raises(InputError, match="classifier or regressor"):
        minimize(load(svm.OneClassSVM().fit(splits.train.x)), splits, 2, "stable", 10**6)
    with pytest.raises(InputError, match="lacks some of its classes"):
        some = replace(splits, train=splits.train[splits.train.y > 0], validation=splits.test[splits.test.y > 0])
        minimize(model_of(svm.SVC(), splits), some, 2, "stable", 10**6)


@pytest.mark.filterwarnings("ignore:Stochastic")
@pytest.mark.parametrize(
    ("estimator", "flash_bytes"),
    [
        (ensemble.RandomForestClassifier(20, random_state=0), 2000),
        (ensemble.HistGradientBoostingClassifier(max_iter=12, max_leaf_nodes=8), 2600),
        (tree.DecisionTreeClassifier(random_state=0), 550),
        (scaled(svm.SVC()), 3500),
        (scaled(neighbors.KNeighborsClassifier()), 2400),
        (scaled(neural_network.MLPClassifier(60, max_iter=20, learning_rate_init=0.03, random_state=0)), 3000),
    ],
    ids=["forest", "boosting", "tree", "svm", "knn", "mlp"],
)
def test_fit_shrinks_every_family(estimator, flash_bytes):
    splits, limits = vectors(), Footprint(flash_bytes=flash_bytes, ram_bytes=9999)
    given = model_of(estimator, splits)
    assert estimated(given).flash_bytes > flash_bytes
    model, fit = search(given, blind(splits), limits, estimated)
    assert fit.met and estimated(model).flash_bytes <= flash_bytes and "in place of" in fit.summary
    assert accuracy(model, splits) > 0.8


def test_fit_says_what_each_sensor_is_worth_and_refuses_the_impossible():
    splits = walks()
    given = authenticator(splits)
    model, fit = search(given, blind(splits), Footprint(flash_bytes=5000, ram_bytes=9999), estimated)
    losses = {sensor.name: sensor.loss for sensor in fit.sensors}
    assert losses["gyroscope"] > 0.2 > losses["accelerometer"] and accuracy(model, splits) > 0.95
    _, fit = search(given, blind(splits), Footprint(flash_bytes=100, ram_bytes=9999), estimated)
    assert not fit.met and len(fit.front) == 1


def test_features_and_fit_through_the_whole_compiler(tmp_path):
    splits = vectors()
    np.savez(tmp_path / "data.npz", x=splits.development.x, y=LABELS[splits.development.y])
    estimator = model_of(scaled(neighbors.KNeighborsClassifier()), splits).estimator
    report = edgegait.compile(
        estimator, data=tmp_path / "data.npz", features=6, fit=True, max_flash=3000, out=tmp_path / "out"
    )
    assert report.verdict == "fits" and report.flash_bytes <= 3000 and len(report.selection.kept) == 6
    assert report.accuracy.deployed > 0.85
    (saved,) = (tmp_path / "out").glob("*.egm")
    assert edgegait.compile(saved, format="c").flash_bytes == report.flash_bytes
