"""The last step of a pipeline, as nodes that give the scores of `features.pipelines.scores`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import (
    cluster,
    covariance,
    discriminant_analysis,
    ensemble,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
)
from sklearn.base import is_classifier, is_regressor

from edgegait.features import meaning
from edgegait.frontends import boosting
from edgegait.frontends.classical import machines
from edgegait.frontends.classical.machines import OPPOSITES
from edgegait.frontends.classical.vector import Vector, VectorStep
from edgegait.frontends.sklearn import gaussians, trees
from edgegait.ir import Op, Tensor
from edgegait.ops.activations import Exp, Sigmoid, Tanh
from edgegait.ops.common import RELU, UNBOUNDED, require
from edgegait.ops.linear import Dense
from edgegait.ops.normalization import Softmax
from edgegait.ops.svm_knn import Neighbours, Vote

Rule = Callable[[VectorStep, Vector, Any], Tensor]

_LOGISTIC = (
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    discriminant_analysis.LinearDiscriminantAnalysis,
)
_LOG_ODDS = np.array([0.0, 1.0])  # One logit becomes one for each of two classes.


def _dense(array: Any) -> np.ndarray:
    return np.asarray(array.toarray() if issparse(array) else array, float)


def _linear(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    weights, bias = np.atleast_2d(_dense(estimator.coef_)), np.ravel(estimator.intercept_)
    logistic = isinstance(estimator, _LOGISTIC)
    if is_classifier(estimator) and len(weights) == 1:
        sides = _LOG_ODDS if logistic else OPPOSITES
        weights, bias = sides[:, None] * weights, sides * bias
    sums = layer.dense(x, weights, bias)
    if type(getattr(getattr(estimator, "_base_loss", None), "link", None)).__name__ == "LogLink":
        return layer.add(Exp(), sums)
    return layer.add(Softmax(), sums) if logistic else sums


def _perceptron(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    *hidden, (weights, bias) = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    activation: Op | None = {"tanh": Tanh(), "logistic": Sigmoid()}.get(estimator.activation)
    dense = Dense(bounds=RELU if estimator.activation == "relu" else UNBOUNDED)
    for number, (hidden_weights, hidden_bias) in enumerate(hidden, 1):
        own = layer.part(f"hidden{number}")
        sums = own.dense(x, hidden_weights.T, hidden_bias, dense)
        x = own.columns_of(own.add(activation, sums) if activation else sums)
    if meaning.task_of(estimator) == "multilabel":
        return layer.add(Sigmoid(), layer.dense(x, weights.T, bias))
    if estimator.out_activation_ == "logistic":
        weights, bias = weights * _LOG_ODDS, bias * _LOG_ODDS
    sums = layer.dense(x, weights.T, bias)
    if estimator.out_activation_ == "identity":
        return sums
    return layer.add(Exp() if estimator.out_activation_ == "exp" else Softmax(), sums)


def _one_class_linear(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    return layer.dense(x, OPPOSITES[:, None] * _dense(estimator.coef_).ravel(), OPPOSITES * -estimator.offset_)


def _decisions(layer: VectorStep, x: Vector, estimator: Any, sides: np.ndarray) -> Tensor:
    """One for each pair of classes. A lone decision comes times each of `sides`."""
    vectors, weights, bias = _dense(estimator.support_vectors_), _dense(estimator.dual_coef_).T, estimator.intercept_
    require(np.shape(estimator.support_) == (len(vectors),), "its support vectors are incomplete")
    # It predicts from private copies, whose sign may differ.
    pairs = (weights.T, _dense(estimator._dual_coef_)), (bias, estimator._intercept_)
    require(all(np.array_equal(abs(ours), abs(own)) for ours, own in pairs), "its two sets of coefficients differ")
    groups = tuple(estimator.n_support_.tolist())
    if weights.shape[1] == 1:
        groups, weights, bias = (len(vectors),), weights * sides, bias * sides
    op = machines.operator(KERNELS[estimator.kernel], estimator._gamma, estimator.coef0, estimator.degree, groups)
    return machines.decisions(layer, x, op, vectors, weights, bias)


def platt_probabilities(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    """An SVC's `predict_proba`, even where its vote contradicts it."""
    # scikit-learn turns the sign of a decision between two classes.
    decisions = _decisions(layer, x, estimator, OPPOSITES[:1])
    return machines.probabilities(layer, decisions, estimator._probA, estimator._probB)


def support_vectors(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    voting = estimator.dual_coef_.shape[0] > 1
    if hasattr(estimator, "predict_proba"):
        decisions = _decisions(layer, x, estimator, OPPOSITES[:1])
        shares = machines.probabilities(layer, decisions, estimator._probA, estimator._probB)
        return layer.add(Vote(not (voting and estimator.break_ties)), decisions, shares)
    decisions = _decisions(layer, x, estimator, OPPOSITES[1:] if is_regressor(estimator) else OPPOSITES)
    return layer.add(Vote(not estimator.break_ties), decisions) if voting else decisions


def neighbours(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    vectors, classes, targets = _dense(estimator._fit_X), 0, estimator._y
    if heads := meaning.heads(estimator):
        flags = np.hstack([np.eye(len(head))[column] for head, column in zip(heads, targets.T, strict=True)])
        targets = flags @ meaning.score_columns(heads)
    elif is_classifier(estimator):
        classes, targets = len(estimator.classes_), targets.astype(np.int32)
    else:
        targets = _dense(targets).reshape(len(vectors), -1)
    manhattan = METRICS[estimator.effective_metric_]
    op = Neighbours(int(estimator.n_neighbors), classes, manhattan, estimator.weights == "distance")
    return layer.add(op, x.whole(), vectors=vectors, targets=targets)


def boosted(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    return boosting.append(layer, x, boosting.of_estimator(estimator))


KERNELS: dict[str, machines.Kernel] = {"linear": "LINEAR", "poly": "POLY", "rbf": "RBF", "sigmoid": "SIGMOID"}
METRICS = {"euclidean": False, "l2": False, "manhattan": True, "cityblock": True, "l1": True}  # Whether Manhattan.
_MIXTURES = mixture.GaussianMixture, mixture.BayesianGaussianMixture
_CENTRES = cluster.KMeans, cluster.MiniBatchKMeans
_FAMILIES: dict[Rule, tuple[type, ...]] = {
    trees.mean: (
        *trees.SINGLE,
        *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
        *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
    ),
    trees.isolation: (ensemble.IsolationForest,),
    trees.boosting: (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
    trees.histogram_boosting: (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
    support_vectors: (svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM),
    neighbours: (neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor),
    _perceptron: (neural_network.MLPClassifier, neural_network.MLPRegressor),
    _linear: (*_LOGISTIC, svm.LinearSVC, svm.LinearSVR),
    _one_class_linear: (linear_model.SGDOneClassSVM,),
    gaussians.posteriors: (*_MIXTURES, naive_bayes.GaussianNB, discriminant_analysis.QuadraticDiscriminantAnalysis),
    gaussians.envelope: (covariance.EllipticEnvelope,),
    gaussians.nearness: _CENTRES,
}


def rule(estimator: Any) -> Rule | None:
    """Only for the very class, since a subclass may compute something else."""
    if boosting.library_of(estimator):
        return boosted
    is_linear = type(estimator).__module__.startswith("sklearn.linear_model") and hasattr(estimator, "coef_")
    if is_linear and (is_classifier(estimator) or is_regressor(estimator)):
        return _linear
    return next((rule for rule, classes in _FAMILIES.items() if type(estimator) in classes), None)


def anomaly_rule(estimator: Any) -> Rule | None:
    """For one whose usual scores are something else."""
    if isinstance(estimator, _MIXTURES):
        return gaussians.surprise
    if isinstance(estimator, _CENTRES):
        return gaussians.least_distance
    if isinstance(estimator, svm.OneClassSVM):
        return lambda layer, x, machine: _decisions(layer, x, machine, OPPOSITES[:1])
    if isinstance(estimator, linear_model.SGDOneClassSVM):
        return lambda layer, x, machine: layer.dense(x, -_dense(machine.coef_).reshape(1, -1), machine.offset_)
    return None
