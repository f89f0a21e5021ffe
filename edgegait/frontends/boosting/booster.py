"""A boosted model of either library, and its nodes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from edgegait.frontends.classical.forest import Tree, forest
from edgegait.frontends.classical.vector import Vector, VectorStep
from edgegait.ir import Op, Tensor
from edgegait.ops.activations import Abs, Exp, Sigmoid, Softplus
from edgegait.ops.arithmetic import Multiply
from edgegait.ops.normalization import Softmax
from edgegait.ops.trees import Forest

Link = Literal["identity", "sigmoid", "softmax", "exp", "softplus", "square", "step"]
Task = Literal["classify", "multilabel", "regress"]
_LINKS: dict[Link, Op] = {"sigmoid": Sigmoid(), "softmax": Softmax(), "exp": Exp(), "softplus": Softplus()}
_POSITIVE = np.array([[np.finfo(np.float32).smallest_normal, np.finfo(np.float32).max]])
MOST_CATEGORY = 1 << 24  # Above this, float32 skips whole numbers.


class Missing(NamedTuple):
    """The values that count as NaN does, and the features in which they do."""

    low: float
    high: float
    features: np.ndarray


@dataclass(frozen=True)
class Booster:
    """link(bias + scale * the sum of the trees), or of a linear function for XGBoost's gblinear."""

    library: Literal["XGBoost", "LightGBM"]
    features: int
    trees: list[Tree]  # They take the outputs in turn.
    bias: np.ndarray
    link: Link
    task: Task
    scale: float = 1.0
    weights: np.ndarray | None = None
    missing: Missing | None = None
    learning_rate: float = 0.3  # Only for fitting a model like it.
    notes: tuple[str, ...] = ()

    @property
    def has_two_classes(self) -> bool:
        return self.task == "classify" and len(self.bias) == 1

    @property
    def all_notes(self) -> tuple[str, ...]:
        features = sorted({int(tree.features[split]) for tree in self.trees for split in tree.sets})
        codes = f"Give a category by its code, its place among its column's categories, in the features {features}."
        return (*self.notes, codes) if features else self.notes


def category_intervals(categories: np.ndarray) -> np.ndarray:
    """Both libraries drop a value's fraction to find its category."""
    starts = np.unique(categories[(categories >= 0) & (categories < MOST_CATEGORY)]).astype(np.float32)
    return np.stack([starts, np.nextafter(starts + 1, 0)], 1)


def append(layer: VectorStep, x: Vector, booster: Booster) -> Tensor:
    """The probabilities of a classifier's classes or labels, or else the library's predictions."""
    if (missing := booster.missing) and missing.features.size:
        columns = np.arange(x.width)
        both = layer.joined([x, layer.marking_missing(x, missing.low, missing.high)])
        x = both.keeping(columns + x.width * np.isin(columns, missing.features))
    if booster.weights is None:
        op = Forest(booster.scale, learned_missing=True, cuts_at_samples=booster.library == "XGBoost")
        sums = forest(layer, x, booster.trees, op, booster.bias)
    else:
        sums = layer.dense(layer.imputing(x, np.zeros(x.width)), booster.weights, booster.bias)
    linked = _linked(layer, sums, booster.link)
    return layer.with_complement(linked) if booster.has_two_classes else linked


def _linked(layer: VectorStep, sums: Tensor, link: Link) -> Tensor:
    if link == "square":
        return layer.add(Multiply(), sums, layer.add(Abs(), sums))
    if link == "step":
        each = (layer.select(sums, np.array([column])) for column in range(sums.size))
        return layer.concat([layer.flags(value, [_POSITIVE], [False]) for value in each])
    return sums if link == "identity" else layer.add(_LINKS[link], sums)
