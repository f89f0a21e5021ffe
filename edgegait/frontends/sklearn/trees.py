"""scikit-learn's trees, forests, isolation forests and both kinds of gradient boosting."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import tree as cart
from sklearn.base import is_classifier

from edgegait.features.meaning import score_columns
from edgegait.features.pipelines import plain_arrays
from edgegait.frontends.classical.forest import Tree, forest
from edgegait.frontends.classical.vector import Vector, VectorStep
from edgegait.ir import Tensor
from edgegait.ops.activations import Exp, Sigmoid
from edgegait.ops.arithmetic import Add
from edgegait.ops.common import require
from edgegait.ops.normalization import Softmax
from edgegait.ops.trees import Forest

SINGLE = cart.DecisionTreeClassifier, cart.DecisionTreeRegressor, cart.ExtraTreeClassifier, cart.ExtraTreeRegressor


def tree_of(estimator: Any) -> Tree:
    tree = estimator.tree_
    require(0 < tree.node_count <= tree.capacity, "a tree has lost its nodes")
    require((tree.children_left >= -1).all(), "a split has no child")  # scikit-learn would follow it, and crash.
    children, values = np.stack([tree.children_left, tree.children_right], 1), tree.value.astype(np.float32)
    if isinstance(getattr(estimator, "classes_", None), list):
        shares = np.hstack([values[:, head, : len(classes)] for head, classes in enumerate(estimator.classes_)])
        values = shares @ score_columns(estimator.classes_)
    return Tree(children, tree.feature, tree.threshold, tree.missing_go_to_left == 0, values.reshape(len(values), -1))


def summed(
    layer: VectorStep, x: Vector, fitted: Sequence[Any], trees: Sequence[Tree], scale: float, bias: Any
) -> Tensor:
    """The trees, which are those of these single estimators, perhaps with other features or values."""
    saw_missing = any(_saw_missing(*each) for each in zip(trees, (m.tree_.n_node_samples for m in fitted), strict=True))
    return forest(layer, x, trees, Forest(float(scale), saw_missing, fitted[0].splitter == "random"), bias)


def _saw_missing(tree: Tree, samples: np.ndarray) -> bool:
    """Unless it saw NaN in training, a split sends NaN to the child that had more samples."""
    is_split = tree.children[:, 0] >= 0
    first, second = samples.take(tree.children[is_split], mode="clip").T
    return bool((tree.missing[is_split] != (first < second))[first != second].any())


def mean(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    fitted = getattr(estimator, "estimators_", [estimator])
    trees = list(map(tree_of, fitted))
    return summed(layer, x, fitted, trees, 1 / len(trees), np.zeros(trees[0].values.shape[1]))


def isolation(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    """2 to the power of minus the mean depth, as a share of the usual depth."""
    from sklearn.ensemble._iforest import _average_path_length

    fitted, trees = estimator.estimators_, []
    lengths = zip(estimator._decision_path_lengths, estimator._average_path_length_per_tree, strict=True)
    for member, columns, (walked, below) in zip(fitted, estimator.estimators_features_, lengths, strict=True):
        tree = replace(tree_of(member), values=(walked + below - 1.0)[:, None])
        trees.append(tree if estimator._max_features == x.width else tree.reading(columns))
    usual = len(trees) * _average_path_length([estimator._max_samples])[0]
    scale, bias = (-math.log(2) / usual, 0) if usual else (0, -math.log(2))
    return layer.add(Exp(), summed(layer, x, fitted, trees, scale, [bias]))


def boosting(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    require(estimator.estimators_.shape[1] == estimator.n_trees_per_iteration_, "each class needs its own trees")
    fitted = estimator.estimators_.ravel()
    with plain_arrays():
        start = estimator._raw_predict_init(np.zeros((1, x.width), np.float32))[0]
    return _link(layer, estimator, summed(layer, x, fitted, list(map(tree_of, fitted)), estimator.learning_rate, start))


def histogram_boosting(layer: VectorStep, x: Vector, estimator: Any) -> Tensor:
    members = [member for iteration in estimator._predictors for member in iteration]
    categories = []
    if estimator.is_categorical_ is not None:  # It moves them in front of the other features, and numbers them.
        x = x.keeping(np.argsort(~estimator.is_categorical_, kind="stable"))
        categories = [_numbers(each) for each in estimator._preprocessor.named_transformers_["encoder"].categories_]
    trees = [_predictor(member, categories) for member in members]
    saw_missing = bool(categories) or any(map(_saw_missing, trees, (member.nodes["count"] for member in members)))
    op = Forest(1.0, saw_missing, cuts_at_quantiles=True)
    sums = forest(layer, x, trees, op, estimator._baseline_prediction.ravel())
    return _link(layer, estimator, sums)


def _numbers(categories: np.ndarray) -> np.ndarray:
    return categories.astype(float)[~np.isnan(categories.astype(float))]


def _predictor(member: Any, categories: list[np.ndarray]) -> Tree:
    nodes, sets = member.nodes, {}
    children = np.where(nodes["is_leaf"][:, None], -1, np.stack([nodes["left"], nodes["right"]], 1).astype(np.int64))
    missing = nodes["missing_go_to_left"] == 0
    for split in np.flatnonzero(nodes["is_categorical"]).tolist():
        known, words = categories[nodes["feature_idx"][split]], member.raw_left_cat_bitsets[nodes["bitset_idx"][split]]
        goes_left = np.unpackbits(words.astype("<u4").view(np.uint8), count=len(known), bitorder="little") > 0
        # A category that it never saw goes where NaN does, so that child is made the first.
        sets[split] = known[goes_left == missing[split], None].repeat(2, 1)
        children[split], missing[split] = children[split, :: -1 if missing[split] else 1], False
    return Tree(children, nodes["feature_idx"], nodes["num_threshold"], missing, nodes["value"][:, None], sets)


def _link(layer: VectorStep, estimator: Any, sums: Tensor) -> Tensor:
    if not is_classifier(estimator):
        return layer.add(Exp(), sums) if estimator.loss in ("poisson", "gamma") else sums
    if sums.size > 1:
        return layer.add(Softmax(), sums)
    log_odds = layer.add(Add(), sums, sums) if estimator.loss == "exponential" else sums
    return layer.with_complement(layer.add(Sigmoid(), log_odds))
