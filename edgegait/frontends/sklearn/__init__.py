"""scikit-learn estimators and pipelines, and those of XGBoost and LightGBM that have its interface."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from edgegait.data.dataset import standard_windowing
from edgegait.errors import InputError, UnsupportedError
from edgegait.features import GaitFeatures, meaning
from edgegait.features.pipelines import Step, predicting_steps, scores
from edgegait.frontends import boosting
from edgegait.frontends.classical.vector import VectorStep
from edgegait.frontends.sklearn import archive, ensembles, estimators, refusals, transformers
from edgegait.frontends.sklearn.archive import bundle
from edgegait.ir import Builder, Graph, Tensor, verify
from edgegait.model import Model
from edgegait.ops.common import require
from edgegait.ops.svm_knn import VectorModel
from edgegait.spec import Spec

__all__ = ["append", "bundle", "load", "scores"]

_DAMAGE = AttributeError, LookupError, TypeError, ValueError  # What missing or ill-fitting attributes raise.


@np.errstate(all="ignore")  # Thresholds are searched for among all float32 values.
def load(source: Path | Any, *, trust: bool = False, detects: bool = False) -> Model:
    """From a .skops file, a pickle or joblib file that is trusted, or a live estimator.

    `detects` asks a mixture, k-means or a one-class SVM for its anomaly score.
    """
    path = source if isinstance(source, Path) else None
    estimator, version = archive.read(path, trust) if path else (source, None)
    if boosting.is_booster(estimator):
        return replace(boosting.from_booster(estimator), path=path)
    try:
        steps = _checked_steps(estimator)
        (_, first), (_, final) = steps[0], steps[-1]
        takes_windows = isinstance(first, GaitFeatures)
        builder = Builder(first.graph(first.names[:1]).input.shape if takes_windows else (first.n_features_in_,))
        graph = verify(builder.finish(*_outputs(builder, _scores(builder, builder.input, steps, detects), final)))
        spec = _described(archive.stored_spec(estimator), steps, graph, detects)
        if version:
            scores(estimator, np.zeros((1, *graph.input.shape)))
    except _DAMAGE as error:
        raise archive.unreadable(path or "the estimator", error, version) from error
    notes, origin = list(_notes(graph, final, spec, version)), "scikit-learn"
    if boosting.library_of(final):
        booster = boosting.of_estimator(final)
        notes, origin = [*notes, *booster.all_notes], booster.library

    def own_scores(x: np.ndarray) -> np.ndarray:
        try:
            return scores(estimator, x, detects=detects)
        except _DAMAGE as error:  # Its own methods read parts that nothing else does.
            raise archive.unreadable(path or "the estimator", error, version) from error

    model = Model(graph, own_scores, origin, spec, path, estimator, tuple(notes), is_classical=True)
    return archive.with_stored_calibration(model)


def append(builder: Builder, x: Tensor, estimator: Any) -> Tensor:
    """Append a fitted estimator or pipeline that reads `x`, and return its scores."""
    return _scores(builder, x, _checked_steps(estimator), detects=False)


def _scores(builder: Builder, x: Tensor, steps: list[Step], detects: bool) -> Tensor:
    (name, first), (_, final), layer = steps[0], steps[-1], VectorStep(builder, "features")
    if isinstance(first, GaitFeatures):
        vector, steps = transformers.gait_features(VectorStep(builder, name), x, first), steps[1:]
    else:
        vector = layer.columns_of(x)
    is_detector = meaning.task_of(final, detects) == "anomaly"
    return ensembles.append(layer, vector, steps, estimators.anomaly_rule(final) if is_detector else None)


def _outputs(builder: Builder, all_scores: Tensor, final: Any) -> list[Tensor]:
    """One for each head of a classifier that has several, unless they are flags."""
    sizes = list(map(len, meaning.heads(final))) if meaning.task_of(final) == "classify" else []
    columns = np.split(np.arange(all_scores.size), np.cumsum(sizes[:-1], dtype=int))
    return [VectorStep(builder, "outputs").select(all_scores, each) for each in columns]


def _checked_steps(estimator: Any) -> list[Step]:
    steps = predicting_steps(estimator)
    if not isinstance(estimator, BaseEstimator) or not steps:
        raise InputError(f"expected a scikit-learn estimator, but found {type(estimator).__name__}")
    if found := list(refusals.find(steps)):
        raise UnsupportedError(*found)
    return steps


def _described(spec: Spec, steps: list[Step], graph: Graph, detects: bool) -> Spec:
    """The stored spec, with what the estimator itself can add."""
    (_, first), (_, final) = steps[0], steps[-1]
    task = meaning.task_of(final, detects)
    known: dict[str, Any] = {"outputs": (task,) * len(graph.outputs), "threshold": meaning.threshold_of(final, task)}
    if task == "regress":
        known["task"] = "regress"
    if task == "classify":
        known["labels"], size = meaning.labels_of(final), graph.outputs[0].size
        require(len(known["labels"]) == size, f"it has {len(known['labels'])} classes for {size} scores")
    if isinstance(first, GaitFeatures):
        windowing = standard_windowing(first.rate_hz, first.window_samples / first.rate_hz, channels=first.channels)
        known |= {"domain": "gait", "windowing": windowing}
    return Spec(**known | {name: value for name, value in spec if value or value == 0})


def _notes(graph: Graph, final: Any, spec: Spec, version: str | None) -> Iterator[str]:
    if version:
        yield f"It was saved by scikit-learn {version}, and is checked against the installed version."
    if count := sum(node.inputs[1].shape[0] for node in graph.nodes if isinstance(node.op, VectorModel)):
        yield f"The model stores the features of {count:,} training samples: protect it as you protect the data."
    if spec.outputs == ("anomaly",) and spec.threshold is None:
        yield "The score is higher for a stranger sample. The model has no threshold of its own: --threshold sets one."
    for number, classes in enumerate(meaning.heads(final)[1 : len(graph.outputs)], 1):
        yield f"The scores of output{number} are for the classes {', '.join(map(str, classes))}."
