"""ai.onnx.ml's ensembles of trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from edgegait.errors import Refused
from edgegait.frontends import limits
from edgegait.frontends.classical.forest import MAX_DEPTH, Tree, forest, in_turns
from edgegait.frontends.onnx.registry import OnnxLayer, rule
from edgegait.frontends.onnx.rules.classical import class_count, transformed, vector_of, with_label
from edgegait.ir import Tensor
from edgegait.ops.common import require
from edgegait.ops.movement import Concat
from edgegait.ops.trees import Forest

# In the order of TreeEnsemble's numbers for them.
_MODES = "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(len(_MODES))
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


class _Nodes(NamedTuple):
    """Of all trees. A tree's root comes before its other nodes."""

    owners: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    branches: np.ndarray  # The true and the false one.
    tracks_true: np.ndarray
    members: dict[int, np.ndarray]


class _Weights(NamedTuple):
    nodes: np.ndarray
    outputs: np.ndarray
    values: np.ndarray


def _numbers(attributes: dict[str, Any], key: str, default: Any = ()) -> np.ndarray:
    given = attributes.get(key, attributes.get(f"{key}_as_tensor", default))
    return numpy_helper.to_array(given).ravel() if isinstance(given, TensorProto) else np.array(given)


def _listed(attributes: dict[str, Any], prefix: str) -> tuple[_Nodes, _Weights]:
    """From the operators that name each node by its tree and its own number."""
    owners, numbers = _numbers(attributes, "nodes_treeids"), _numbers(attributes, "nodes_nodeids")
    modes, keys = np.array(list(map(_MODES.index, attributes["nodes_modes"]))), (owners << 32) + numbers
    order = keys.argsort()

    def places(trees: np.ndarray, nodes: np.ndarray, used: Any = True) -> np.ndarray:
        found = order[keys[order].searchsorted(wanted := (trees << 32) + nodes).clip(0, len(keys) - 1)]
        require(((keys[found] == wanted) | np.logical_not(used)).all(), "it names a node that is not there")
        return found

    sides = (_numbers(attributes, f"nodes_{side}nodeids") for side in ("true", "false"))
    nodes = _Nodes(
        owners,
        modes,
        _numbers(attributes, "nodes_featureids"),
        _numbers(attributes, "nodes_values"),
        np.stack([places(owners, each, modes != _LEAF) for each in sides], 1),
        _numbers(attributes, "nodes_missing_value_tracks_true", np.zeros(len(keys))),
        {},
    )
    trees, leaves, *others = (
        _numbers(attributes, f"{prefix}_{key}") for key in ("treeids", "nodeids", "ids", "weights")
    )
    return nodes, _Weights(places(trees, leaves), *others)


def _linked(attributes: dict[str, Any]) -> tuple[_Nodes, _Weights]:
    """From TreeEnsemble, whose splits name splits or leaves. Each becomes a node wherever it is reached."""
    children = np.stack([_numbers(attributes, f"nodes_{side}nodeids") for side in ("true", "false")], 1)
    ends = np.stack([_numbers(attributes, f"nodes_{side}leafs") for side in ("true", "false")], 1)
    children, roots = np.where(ends, ~children, children), _numbers(attributes, "tree_roots")
    levels, owners = [roots], [np.arange(len(roots))]
    while (is_split := levels[-1] >= 0).any():
        levels.append(children[levels[-1][is_split]].ravel())
        owners.append(owners[-1][is_split].repeat(2))
        require(len(levels) <= MAX_DEPTH and sum(map(len, levels)) <= 3 * children.size, "its splits do not form trees")
    references = np.concatenate(levels)
    is_split, splits = references >= 0, np.maximum(references, 0)
    own_modes, listed = _numbers(attributes, "nodes_modes"), _numbers(attributes, "membership_values", np.zeros(0))
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    members = dict(zip(np.flatnonzero(own_modes == _MEMBER).tolist(), sets, strict=False))
    modes = np.where(is_split, own_modes[splits], _LEAF)
    nodes = _Nodes(
        np.concatenate(owners),
        modes,
        _numbers(attributes, "nodes_featureids")[splits],
        _numbers(attributes, "nodes_splits")[splits],
        np.where(is_split[:, None], len(roots) + 2 * (is_split.cumsum()[:, None] - 1) + np.arange(2), 0),
        _numbers(attributes, "nodes_missing_value_tracks_true", np.zeros(len(children)))[splits],
        {at: members[splits[at]][:-1] for at in np.flatnonzero(modes == _MEMBER).tolist()},
    )
    leaves = ~references[~is_split]
    targets, weights = _numbers(attributes, "leaf_targetids"), _numbers(attributes, "leaf_weights")
    return nodes, _Weights(np.flatnonzero(~is_split), targets[leaves], weights[leaves])


def _with_chains_joined(nodes: _Nodes) -> _Nodes:
    """Converters test for a set with a chain of equalities that share their true branch. Each becomes one split."""
    branches, tracks_true, members = nodes.branches.copy(), nodes.tracks_true.copy(), dict(nodes.members)
    equalities = np.flatnonzero(nodes.modes == _EQ)
    following = branches[equalities, 1]
    is_link = (nodes.modes[following] == _EQ) & (nodes.features[following] == nodes.features[equalities])
    is_link &= branches[following, 0] == branches[equalities, 0]
    links = dict(zip(equalities[is_link].tolist(), following[is_link].tolist(), strict=True))
    for head in set(equalities.tolist()) - set(links.values()):
        chain = [head]
        while chain[-1] in links:
            chain.append(links.pop(chain[-1]))
        members[head], tracks_true[head] = nodes.thresholds[chain], tracks_true[chain].max()
        branches[head, 1] = branches[chain[-1], 1]
    members |= {at: nodes.thresholds[at, None] for at in np.flatnonzero(nodes.modes == _NEQ).tolist()}
    return nodes._replace(branches=branches, tracks_true=tracks_true, members=members)


def _trees(nodes: _Nodes, weights: _Weights, outputs: int) -> list[Tree]:
    require(((weights.outputs >= 0) & (weights.outputs < outputs)).all(), "a leaf adds to an output that is not there")
    modes, (_, owners) = nodes.modes, np.unique(nodes.owners, return_inverse=True)
    parts = np.zeros(owners.max() + 1, int)
    parts[owners[weights.nodes]] = weights.outputs
    width = 1 if (parts[owners[weights.nodes]] == weights.outputs).all() else outputs
    limits.check_shape("the leaves", (len(modes), width))
    values = np.zeros((len(modes), width), np.float32)
    np.add.at(values, (weights.nodes, weights.outputs % width), weights.values)

    true_is_second = np.isin(modes, (_GTE, _GT, _EQ, _MEMBER))
    missing = ((nodes.tracks_true != 0) | (modes == _NEQ)) == true_is_second
    thresholds = nodes.thresholds.astype(np.float32)  # Doubles are rounded as the inputs that equal them will be.
    thresholds = np.where(np.isin(modes, (_LT, _GTE)), np.nextafter(thresholds, -np.inf), thresholds)
    groups = np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1])
    places = np.zeros(len(modes), int)
    for group in groups:
        places[group] = np.arange(len(group))
    children = np.where(true_is_second[:, None], nodes.branches[:, ::-1], nodes.branches)
    children = np.where(modes[:, None] == _LEAF, -1, places[children])
    trees = [Tree(children[g], nodes.features[g], thresholds[g], missing[g], values[g]) for g in groups]
    for at, each in nodes.members.items():
        tree = trees[owners[at]]
        trees[owners[at]] = replace(tree, sets={**tree.sets, int(places[at]): np.unique(each)[:, None].repeat(2, 1)})
    return in_turns(trees, parts.tolist(), outputs) if width < outputs else trees


def _sums(layer: OnnxLayer, x: Tensor, nodes: _Nodes, weights: _Weights, bias: Any, aggregate: str = "SUM") -> Tensor:
    if aggregate not in _AGGREGATES[:2]:
        raise Refused(f"it takes the {aggregate} of its trees")
    scale = 1 / len(np.unique(nodes.owners)) if aggregate == "AVERAGE" else 1.0
    op = Forest(scale, learned_missing=True, cuts_at_samples=bool((nodes.modes == _LT).any()))
    trees, rows = _trees(_with_chains_joined(nodes), weights, len(bias)), [x] if x.size == x.width else layer.rows(x)
    sums = [layer.reshape(forest(*vector_of(layer, row), trees, op, bias), (1, -1)) for row in rows]
    return layer.add(Concat(0), *sums) if len(sums) > 1 else sums[0]


def _bias(base: Sequence[float] | np.ndarray, outputs: int) -> np.ndarray:
    limits.check_shape("the output", (outputs,))
    return np.broadcast_to(base if len(base) else 0.0, outputs)


def _always_scores(nodes: _Nodes, weights: _Weights, output: int) -> bool:
    """Whether some tree has a weight for this output in every leaf."""
    lacking = np.setdiff1d(np.flatnonzero(nodes.modes == _LEAF), weights.nodes[weights.outputs == output])
    return bool(np.setdiff1d(nodes.owners, nodes.owners[lacking]).size)


@rule("TreeEnsembleRegressor")
def regressor(layer: OnnxLayer, x: Tensor, n_targets: int = 1, **attributes: Any) -> Tensor:
    bias, aggregate = _bias(_numbers(attributes, "base_values"), n_targets), attributes.get("aggregate_function", "SUM")
    sums = _sums(layer, x, *_listed(attributes, "target"), bias, aggregate)
    return transformed(layer, sums, attributes.get("post_transform", "NONE"))


@rule("TreeEnsembleClassifier")
def classifier(layer: OnnxLayer, x: Tensor, post_transform: str = "NONE", **attributes: Any) -> list[Any]:
    (nodes, weights), base = _listed(attributes, "class"), _numbers(attributes, "base_values")
    if (count := class_count(attributes)) != 2 or np.ptp(weights.outputs):
        is_clear = count != 2 or all(_always_scores(nodes, weights, output) for output in (0, 1))
        require(is_clear, "some inputs give only one of its two classes a score, and runtimes differ on the other")
        return with_label(transformed(layer, _sums(layer, x, nodes, weights, _bias(base, count)), post_transform))
    # One score serves two classes. Weights that are all positive are taken for the second one's probabilities.
    score = _sums(layer, x, nodes, weights._replace(outputs=0 * weights.outputs), _bias(base[-1:], 1))
    are_shares = post_transform == "NONE" and weights.values.min() >= 0
    both = layer.dense(score, np.array([[-1.0], [1.0]]), np.array([1.0 * are_shares, 0.0]))
    return with_label(transformed(layer, both, post_transform))


@rule("TreeEnsemble")
def ensemble(
    layer: OnnxLayer, x: Tensor, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Tensor:
    sums = _sums(layer, x, *_linked(attributes), _bias((), n_targets), _AGGREGATES[aggregate_function])
    return transformed(layer, sums, _TRANSFORMS[post_transform])
