"""Small fitted scikit-learn models of every supported kind, on seeded synthetic data."""

import warnings
from functools import cache

import numpy as np
from sklearn import (
    datasets,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    linear_model,
    model_selection,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline

FEATURES = 11
LABELS = np.array(["jog", "sit", 'st"airs', "walk"])


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def mlp(kind, **options):
    return scaled(kind(hidden_layer_sizes=(12, 9), max_iter=60, learning_rate_init=0.02, **options))


# Each runs with two classes and with four.
CLASSIFIERS = {
    "tree": tree.DecisionTreeClassifier(),
    "forest": make_pipeline(preprocessing.MinMaxScaler((-1, 1)), ensemble.RandomForestClassifier(10)),
    "soft forest": ensemble.ExtraTreesClassifier(7, max_depth=5),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=6),
    "histogram boosting": scaled(ensemble.HistGradientBoostingClassifier(max_iter=6)),
    "rbf": make_pipeline(preprocessing.RobustScaler(), feature_selection.SelectKBest(k=7), svm.SVC(C=10)),
    "rbf with probabilities": scaled(svm.SVC(probability=True)),
    "linear svc": scaled(svm.SVC(kernel="linear", break_ties=True)),
    "neighbours": scaled(neighbors.KNeighborsClassifier(4)),
    "weighted manhattan": scaled(neighbors.KNeighborsClassifier(3, weights="distance", p=1)),
    "mlp": mlp(neural_network.MLPClassifier),
    "logistic": scaled(decomposition.PCA(8, whiten=True), linear_model.LogisticRegression()),
}
MORE_CLASSIFIERS = {
    "nu svc": scaled(preprocessing.Normalizer(), svm.NuSVC(nu=0.3, decision_function_shape="ovo")),
    "liblinear": make_pipeline(preprocessing.MaxAbsScaler(), "passthrough", svm.LinearSVC()),
    "ridge": scaled(decomposition.TruncatedSVD(6), linear_model.RidgeClassifier()),
    "sgd": scaled(linear_model.SGDClassifier(loss="log_loss")),
    "discriminant": scaled(discriminant_analysis.LinearDiscriminantAnalysis()),
    "tanh mlp": mlp(neural_network.MLPClassifier, activation="tanh", solver="sgd"),
    "clipped": make_pipeline(preprocessing.MinMaxScaler(clip=True), scaled(svm.SVC())),
    "trees on components": scaled(decomposition.PCA(5), preprocessing.MinMaxScaler(), tree.ExtraTreeClassifier()),
    "search": model_selection.GridSearchCV(scaled(svm.SVC()), {"svc__C": [1, 10]}, cv=2),
}
OTHERS = {
    "one class": scaled(svm.OneClassSVM(nu=0.3)),
    "forest regressor": ensemble.RandomForestRegressor(5),
    "boosting regressor": ensemble.GradientBoostingRegressor(n_estimators=20, loss="huber"),
    "poisson boosting": ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"),
    "svr": scaled(svm.SVR()),
    "neighbours regressor": scaled(neighbors.KNeighborsRegressor(3, weights="distance")),
    "mlp regressor": mlp(neural_network.MLPRegressor, activation="logistic"),
    "lasso": scaled(linear_model.Lasso(0.1)),
    "poisson": scaled(linear_model.PoissonRegressor()),
}
COMMON = [*((name, classes) for name in CLASSIFIERS for classes in (2, 4)), *((name, 4) for name in OTHERS)]
EVERY = [*COMMON, *((name, classes) for name in MORE_CLASSIFIERS for classes in (2, 4))]


@cache
def data(classes):
    """x to fit on, its classes, and x to try. The features span nine decades."""
    x, y = datasets.make_classification(900, FEATURES, n_informative=7, n_classes=classes, random_state=classes)
    x = ((x + 3) * np.logspace(-4, 5, FEATURES)).astype(np.float32)
    return x[:400], y[:400], x[400:]


@cache
def fitted(name, classes):
    estimator = clone((CLASSIFIERS | MORE_CLASSIFIERS | OTHERS)[name])
    estimator.set_params(**{key: 0 for key in estimator.get_params() if key.endswith("random_state")})
    x, y, _ = data(classes)
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(x, y + 1 + abs(x[:, 5]) / 10 if is_regressor(estimator) else LABELS[y])


def awkward_windows(samples):
    """Seven that a sensor should never give, then five random walks."""
    rng = np.random.default_rng(samples)
    windows = rng.normal(size=(12, samples, 6)).cumsum(1).astype(np.float32)
    windows[0], windows[1], windows[2], windows[3] = 0.1, np.nan, np.sign(windows[2]) * 2000, windows[3] * 1e-30
    windows[4, 1, :3], windows[5, 0], windows[6] = (np.inf, np.nan, -3e38), 1e6, windows[6].round()
    return windows
