"""scikit-learn, XGBoost and LightGBM."""

import pickle
from pathlib import Path
from unittest.mock import patch

import lightgbm
import numpy as np
import sklearn
import skops.io
import xgboost
from sklearn import dummy, ensemble, impute, linear_model, multiclass, multioutput, neighbors, preprocessing, svm
from sklearn._loss import HalfSquaredError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
Y, LABELS = (X.sum(1) > 0).astype(int), (X > 0).astype(int)
WORDS = np.array(["low", "high"], object)[LABELS]
FEW = {"n_estimators": 2, "n_jobs": 1}


def after(step, x=X):
    return make_pipeline(step, LogisticRegression()).fit(x, Y)


def saved(estimator, name):
    Path(name).write_bytes(skops.io.dumps(estimator) if name.endswith("skops") else pickle.dumps(estimator))
    return name


def from_version(version):
    with patch("sklearn.base.__version__", version):
        return saved(LogisticRegression().fit(X, Y), "m.skops")


def holding_code():
    estimator = LogisticRegression().fit(X, Y)
    estimator.copier = sklearn.clone
    return saved(estimator, "m.skops")


def light(kind="Regressor", **settings):
    return getattr(lightgbm, f"LGBM{kind}")(verbose=-1, min_child_samples=5, **FEW, **settings).fit(X, Y)


def squared_error(wanted, given):
    return given - wanted, np.ones_like(given)


def trees():
    return xgboost.XGBRegressor(**FEW).fit(X, Y).get_booster()


def booster_file(booster, name, old="", new=""):
    """Every objective that the installed libraries have is read, so one of a later release is written in."""
    booster.save_model(name)
    Path(name).write_text(Path(name).read_text().replace(old, new))
    return name


def dumped():
    trees().dump_model("m.json", dump_format="json")
    return "m.json"


def lfs_pointer():
    Path("m.json").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n")
    return "m.json"


CASES = {
    "run git lfs pull": lambda way: booster_file(trees(), "m.json") if way else lfs_pointer(),
    "save_model, to a .json file for XGBoost or a .txt": lambda way: (
        booster_file(*[(trees(), "m.json"), (light().booster_, "m.txt")][way - 1]) if way else dumped()
    ),
    "train with linear_tree=False": lambda way: light(linear_tree=not way),
    "train with one such as regression": lambda way: booster_file(
        light().booster_, "m.txt", "=regression", "=regression" if way else "=later"
    ),
    "train with one such as reg:squarederror": lambda way: booster_file(
        trees(), "m.json", "squarederror", "squarederror" if way else "later"
    ),
    "compile its booster_": lambda way: (
        light("Classifier", objective=squared_error).booster_ if way else light("Classifier", objective=squared_error)
    ),
    "pass --trust, or save the model with skops": lambda way: (
        saved(LogisticRegression().fit(X, Y), "m.skops" if way == 2 else "m.pkl"),
        {"trust": way == 1},
    ),
    "pass --trust to open it": lambda way: (holding_code(), {"trust": bool(way)}),
    "fit and save it again with the installed version": lambda way: from_version(
        sklearn.__version__ if way else "1.2.0"
    ),
    r"call fit\(\) before compiling": lambda way: LogisticRegression().fit(X, Y) if way else LogisticRegression(),
    "compile the steps after it": lambda way: after(preprocessing.SplineTransformer())[way:],
    "use norm='l2'": lambda way: after(preprocessing.Normalizer("l2" if way else "max")),
    "encode the columns as numbers before the pipeline": lambda way: (
        after(impute.SimpleImputer(strategy="most_frequent"), LABELS)
        if way
        else make_pipeline(
            impute.SimpleImputer(strategy="most_frequent"), preprocessing.OrdinalEncoder(), LogisticRegression()
        ).fit(WORDS, Y)
    ),
    "fit without that label": lambda way: multiclass.OneVsRestClassifier(LogisticRegression()).fit(
        X, LABELS[:, :2] if way else LABELS * [1, 1, 0]
    ),
    "end with trees, boosting, an SVM, neighbours, an MLP or a linear model": lambda way: [
        neighbors.RadiusNeighborsClassifier(),
        ensemble.RandomForestClassifier(2),
        LogisticRegression(),
    ][way].fit(X, Y),
    "refit with kernel='rbf', 'linear', 'poly' or 'sigmoid'": lambda way: svm.SVR(
        kernel=[np.inner, "poly", "sigmoid"][way]
    ).fit(X, Y),
    "use 'euclidean' or 'manhattan'": lambda way: neighbors.KNeighborsClassifier(
        metric=["cosine", "euclidean", "manhattan"][way]
    ).fit(X, Y),
    "use 'uniform' or 'distance'": lambda way: neighbors.KNeighborsClassifier(
        weights=[np.exp, "uniform", "distance"][way]
    ).fit(X, Y),
    "refit with init=None": lambda way: ensemble.GradientBoostingRegressor(
        n_estimators=2, init=None if way else dummy.DummyRegressor()
    ).fit(X, Y),
    "number them before fitting": lambda way: ensemble.HistGradientBoostingRegressor(
        max_iter=2, categorical_features=[0, 1, 2]
    ).fit(LABELS if way else WORDS, Y),
    "name one of scikit-learn's": lambda way: ensemble.HistGradientBoostingRegressor(
        "squared_error" if way else HalfSquaredError(), max_iter=2
    ).fit(X, Y),
    "refit with chain_method='predict'": lambda way: multioutput.ClassifierChain(
        LogisticRegression(), chain_method="predict" if way else "predict_proba"
    ).fit(X, LABELS),
    "use LogisticRegression in their place": lambda way: ensemble.BaggingClassifier(
        LogisticRegression() if way else linear_model.SGDClassifier("log_loss"), 2
    ).fit(X, Y),
}
