"""Ensembles of decision trees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgegait.ir import Node, Op, Shape, Tensor
from edgegait.ops.common import require

ABOVE_HALF = 0.5 + 2.0**-21  # A label's threshold. An even vote does not reach it, however its sum is rounded.
_BATCH_VALUES = 1 << 22


class Trees(NamedTuple):
    """The constant inputs of a Forest. A reference is the index of a split, or the complement (~) of a leaf's."""

    features: np.ndarray  # Of each split.
    thresholds: np.ndarray  # A feature above its threshold goes to the second child. The type is the input's.
    missing: np.ndarray  # The child that NaN goes to.
    children: np.ndarray  # Two references for each split, always to later splits.
    roots: np.ndarray  # One reference for each tree.
    leaves: np.ndarray  # One row of values for each distinct leaf.
    bias: np.ndarray

    @property
    def levels(self) -> list[np.ndarray]:
        """The splits at each depth."""
        levels, references = [], self.roots
        while (splits := references[references >= 0]).size:
            levels.append(splits)
            references = self.children[splits].ravel()
        return levels

    @property
    def mean_depth(self) -> float:
        """Of the leaves of the trees that have splits, if each tree counts alike, and each of its leaves."""
        splits = self.subtree_sums(np.ones(len(self.features), int))
        roots = self.roots[self.roots >= 0]
        return float(np.mean(self.subtree_sums(splits[:-1] + 1)[roots] / (splits[roots] + 1)))

    @property
    def owners(self) -> np.ndarray:
        """The tree of each reference: of the roots, and then of each split's two children."""
        of_splits = np.zeros(len(self.features) + 1, int)  # Leaves write to the last entry.
        of_splits[np.maximum(self.roots, -1)] = np.arange(len(self.roots))
        for level in self.levels:
            of_splits[np.maximum(self.children[level], -1)] = of_splits[level, None]
        return np.append(np.arange(len(self.roots)), of_splits[:-1].repeat(2))

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        """Of a value for each split. A last zero stands for every leaf."""
        sums = np.append(values, 0)
        for level in reversed(self.levels):
            sums[level] += sums[np.maximum(self.children[level], -1)].sum(1)
        return sums

    @property
    def votes(self) -> bool:
        """Whether each leaf is a single 1."""
        return bool(np.isin(self.leaves, (0, 1)).all() and (self.leaves.sum(1) == 1).all())

    @property
    def has_scattered_values(self) -> bool:
        """Whether leaves are single integers, of which so few repeat that a table of them would save nothing."""
        return self.leaves.dtype == np.int16 and self.leaves.shape[1] == 1 and 3 * len(self.leaves) > len(self.features)


@dataclass(frozen=True)
class Forest(Op):
    """bias + scale * the sum of the leaves that a vector reaches. Inputs are (x, *Trees).

    If leaves are narrower than the output, as in boosting for several classes, the trees take its parts in turn.
    """

    scale: float
    learned_missing: bool = False  # It may have been trained on missing values, so where NaN goes matters.
    random_thresholds: bool = False  # As in extra trees.
    cuts_at_samples: bool = False  # As in XGBoost: the least value that goes to a second child was a training sample's.
    cuts_at_quantiles: bool = False  # As in scikit-learn's histograms: a threshold may be many samples' very value.

    def shape(self, x: Tensor, *constants: Tensor) -> Shape:
        trees = Trees(*(tensor.values for tensor in constants))
        splits, references = len(trees.features), np.append(trees.children, trees.roots)
        require(len(x.shape) == 1 and trees.thresholds.dtype == x.dtype, "a forest reads a vector")
        require(trees.thresholds.shape == trees.missing.shape == (splits,), "each split needs a threshold")
        require(trees.children.shape == (splits, 2) and trees.roots.size, "each split needs two children")
        require(((trees.features >= 0) & (trees.features < x.size)).all(), "a split reads a feature that is not there")
        require(trees.leaves.ndim == 2 and ~references.min() < len(trees.leaves), "a leaf is missing")
        in_order = ((trees.children < 0) | (trees.children > np.arange(splits)[:, None])).all()
        reached_once = np.array_equal(np.sort(references[references >= 0]), np.arange(splits))
        require(in_order and reached_once, "the splits do not form trees")
        turns, spare = divmod(trees.bias.size, trees.leaves.shape[1])
        require(turns and not spare and len(trees.roots) % turns == 0, "the leaves do not fill the output")
        return trees.bias.shape

    @property
    def takes_missing_values(self) -> bool:
        return self.learned_missing

    def noise(self, node: Node) -> float:
        trees = Trees(*(tensor.values for tensor in node.inputs[1:]))
        return 5e-7 * (
            abs(self.scale) * len(trees.roots) * float(abs(trees.leaves).max()) + float(abs(trees.bias).max())
        )

    def forward(self, x: np.ndarray, *constants: np.ndarray) -> np.ndarray:
        trees = Trees(*constants)
        step = max(1, _BATCH_VALUES // (len(trees.roots) * trees.leaves.shape[1]))
        sums = [
            trees.leaves[_descend(trees, part)].reshape(len(part), -1, trees.bias.size).sum(1, dtype=np.float64)
            for part in np.split(x, range(step, len(x), step))
        ]
        return np.concatenate(sums).astype(np.float32) * self.scale + trees.bias


def rounded_up(scale: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """The higher of what scalers give for float32 values, and for the doubles that those may have been rounded from.

    A forest that cuts at samples may have been fitted on either, and a reading equal to such a sample must reach it.
    """
    with np.errstate(all="ignore"):
        doubles = x + np.where(x == np.rint(x), 0, 0.49 * (np.nextafter(x, np.inf).astype(float) - x))
        return np.maximum(scale(x), scale(doubles).astype(np.float32))


def _descend(trees: Trees, x: np.ndarray) -> np.ndarray:
    """The leaf that each sample reaches in each tree."""
    references = np.tile(trees.roots, len(x))
    moving = np.flatnonzero(references >= 0)
    while moving.size:
        split = references[moving]
        value = x[moving // len(trees.roots), trees.features[split]]
        side = np.where(np.isnan(value), trees.missing[split], value > trees.thresholds[split])
        references[moving] = reached = trees.children[split, side]
        moving = moving[reached >= 0]
    return ~references.reshape(len(x), -1)
