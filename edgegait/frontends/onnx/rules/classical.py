"""ai.onnx.ml's scalers, linear models and support vector machines. Each takes one vector."""

from typing import Any

import numpy as np

from edgegait.errors import Refused
from edgegait.frontends.classical import machines
from edgegait.frontends.classical.vector import Vector, VectorStep
from edgegait.frontends.onnx.classifiers import VOTE
from edgegait.frontends.onnx.registry import OnnxLayer, rule
from edgegait.ir import Op, Tensor
from edgegait.ops.activations import Abs, Sigmoid
from edgegait.ops.arithmetic import Add, Divide, Maximum, Multiply
from edgegait.ops.common import require
from edgegait.ops.movement import Reshape
from edgegait.ops.normalization import Softmax, UnitLength
from edgegait.ops.svm_knn import Vote
from edgegait.ops.tabular import Impute
from edgegait.passes.peephole import is_affine

_TRANSFORMS: dict[str, Op] = {"LOGISTIC": Sigmoid(), "SOFTMAX": Softmax()}
_TINY = float(np.finfo(np.float32).smallest_normal)


def vector_of(layer: OnnxLayer, x: Tensor) -> tuple[VectorStep, Vector]:
    """With the scalers and imputers that gave it, which trees take into their thresholds."""
    if x.size != x.width:
        raise Refused(f"it is given {x.size // x.width} vectors for each sample")
    step, node = VectorStep(layer.builder, layer.name), layer.builder.producer.get(x)
    own = Vector.of(x.size, lambda at: step.select(layer.reshape(x, (x.size,)), at))
    if node and isinstance(node.op, Reshape) and node.inputs[0].size == node.inputs[0].width:
        return vector_of(layer, node.inputs[0])
    if not node or not (is_affine(node) or isinstance(node.op, Impute)):
        return step, own
    before, values = vector_of(layer, node.inputs[0])[1], np.broadcast_to(node.inputs[1].values, x.shape).ravel()
    if isinstance(node.op, Multiply) and values.min() <= 0:
        return step, own

    def scale(given: np.ndarray, at: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return node.op.forward(before.scale(given.astype(np.float32), at), values[at])

    return step, Vector(x.size, own.take, before.take_unscaled, scale)


def transformed(layer: OnnxLayer, scores: Tensor, post_transform: str) -> Tensor:
    """With a row for each vector."""
    if post_transform not in ("NONE", *_TRANSFORMS):
        raise Refused(f"its transform {post_transform} is not supported", "export it with post_transform=NONE")
    scores = layer.reshape(scores, (-1, scores.width))
    return scores if post_transform == "NONE" else layer.add(_TRANSFORMS[post_transform], scores)


def class_count(attributes: dict[str, Any]) -> int:
    return max(len(values) for key, values in attributes.items() if key.startswith("classlabels"))


def with_label(scores: Tensor) -> list[Any]:
    """A classifier's two outputs. Its label is known as a refused node's output is: not at all."""
    return [None, scores]


@rule("Scaler")
def scaler(layer: OnnxLayer, x: Tensor, offset: Any = (0.0,), scale: Any = (1.0,)) -> Tensor:
    return layer.binary(Multiply(), layer.binary(Add(), x, np.negative(offset)), np.array(scale))


@rule("Imputer")
def imputer(layer: OnnxLayer, x: Tensor, imputed_value_floats: Any, replaced_value_float: float = 0.0) -> Tensor:
    step, vector = vector_of(layer, x)
    marked = step.marking_missing(vector, replaced_value_float, replaced_value_float)
    return layer.reshape(step.imputing(marked, np.broadcast_to(imputed_value_floats, x.size)).whole(), x.shape)


@rule("Normalizer")
def normalizer(layer: OnnxLayer, x: Tensor, norm: str = "MAX") -> Tensor:
    if norm == "L2":
        return layer.add(UnitLength(_TINY**0.5), x)
    if norm != "L1":
        raise Refused(f"the {norm} norm is not supported", "use the L1 or L2 norm")
    return layer.binary(Divide(), x, layer.binary(Maximum(), layer.reduce("sum", layer.add(Abs(), x), -1), _TINY))


@rule("ArrayFeatureExtractor")
def feature_extractor(layer: OnnxLayer, x: Tensor, columns: np.ndarray) -> Tensor:
    return layer.take(x, -1, columns.ravel())


@rule("LinearRegressor")
def linear_regressor(
    layer: OnnxLayer, x: Tensor, coefficients: Any, intercepts: Any = 0, post_transform: str = "NONE", targets: int = 1
) -> Tensor:
    step, vector = vector_of(layer, x)
    return transformed(layer, step.dense(vector, np.reshape(coefficients, (targets, -1)), intercepts), post_transform)


@rule("LinearClassifier")
def linear_classifier(
    layer: OnnxLayer, x: Tensor, coefficients: Any, intercepts: Any, post_transform: str = "NONE", **attributes: Any
) -> list[Any]:
    (step, vector), weights = vector_of(layer, x), np.reshape(coefficients, (len(intercepts), -1))
    if len(weights) == 1 and class_count(attributes) == 2:
        if post_transform != "LOGISTIC":
            raise Refused(
                "it has one row of weights for two classes, and no logistic transform", "give each class a row"
            )
        weights, intercepts = machines.OPPOSITES[:, None] * weights, machines.OPPOSITES * intercepts
    return with_label(transformed(layer, step.dense(vector, weights, intercepts), post_transform))


def _decisions(
    step: VectorStep, x: Vector, groups: tuple[int, ...], attributes: dict[str, Any], sides: Any = 1
) -> Tensor:
    weights, bias = np.array(attributes["coefficients"]), np.array(attributes["rho"])
    if not sum(groups):
        return step.dense(x, weights.reshape(-1, x.width), bias)
    gamma, offset, degree = attributes.get("kernel_params", (0, 0, 0))
    require(float(degree).is_integer(), "its degree is not whole")
    op = machines.operator(attributes.get("kernel_type", "LINEAR"), gamma, offset, degree, groups)
    vectors, weights = np.reshape(attributes["support_vectors"], (-1, x.width)), weights.reshape(-1, sum(groups)).T
    return machines.decisions(step, x, op, vectors, weights * sides, bias * sides)


@rule("SVMRegressor")
def svm_regressor(layer: OnnxLayer, x: Tensor, n_supports: int = 0, one_class: int = 0, **attributes: Any) -> Tensor:
    if one_class:
        raise Refused("it gives only the sign of its decision", "export it with one_class=0")
    decision = _decisions(*vector_of(layer, x), (n_supports,), attributes)
    return transformed(layer, decision, attributes.get("post_transform", "NONE"))


@rule("SVMClassifier", VOTE)
def svm_classifier(layer: OnnxLayer, x: Tensor, vectors_per_class: Any = (), **attributes: Any) -> list[Any]:
    (step, vector), is_pair, votes = vector_of(layer, x), class_count(attributes) == 2, layer.node.op_type == VOTE
    if not sum(vectors_per_class) or attributes.get("post_transform", "NONE") != "NONE":
        raise Refused("it has no support vectors, or transforms its scores")
    groups = (sum(vectors_per_class),) if is_pair else tuple(vectors_per_class)
    if attributes.get("prob_a"):
        decisions = _decisions(step, vector, groups, attributes)
        scores = machines.probabilities(step, decisions, np.array(attributes["prob_a"]), np.array(attributes["prob_b"]))
        scores = step.add(Vote(), decisions, scores) if votes else scores
    elif is_pair:  # A positive decision is a vote for the first class, yet the node's own scores have it second.
        scores = _decisions(step, vector, groups, attributes, -machines.OPPOSITES if votes else machines.OPPOSITES)
    else:
        decisions = _decisions(step, vector, groups, attributes)
        scores = step.add(Vote(), decisions) if votes else decisions
    return with_label(transformed(layer, scores, "NONE"))
