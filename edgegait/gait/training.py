"""From a data set to a trained file, and its scores on data that took no part in it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edgegait.data.dataset import Dataset
from edgegait.data.folder import fingerprint
from edgegait.data.source import split_as
from edgegait.data.splits import Samples, Splits, require_everyone
from edgegait.domains.imu import Framing
from edgegait.errors import InputError
from edgegait.files import write_all
from edgegait.gait import authentication
from edgegait.gait.evaluation import Evaluation, evaluate, evaluation_of
from edgegait.gait.options import ABLATIONS, ESTIMATORS, NETWORKS, SPLITS, TASKS, Options
from edgegait.spec import DataSource, Spec


class Fitted(Protocol):
    def scores(self, x: np.ndarray) -> np.ndarray: ...

    def bundle(self, spec: Spec, splits: Splits) -> bytes: ...


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    spec: Spec  # Its data path is absolute until it is saved.
    splits: Splits
    evaluation: Evaluation

    def save(self, path: Path) -> None:
        assert self.spec.data
        try:
            data_path = Path(os.path.relpath(self.spec.data.path, path.parent.resolve())).as_posix()
        except ValueError:  # On another Windows drive.
            data_path = self.spec.data.path
        spec = self.spec.model_copy(update={"data": self.spec.data.model_copy(update={"path": data_path})})
        write_all({path: self.fitted.bundle(spec, self.splits)})


@np.errstate(all="warn", under="ignore")  # Whatever the caller has set.
def train(dataset: Dataset, options: Options) -> Trained:
    check_options(options)
    source = _source(dataset, options)
    if options.task in ("authenticate", "verify"):
        Framing.of(dataset.windowing)  # Refuses windows that cannot show walking.
    if options.task == "verify":
        return _train_embedding(dataset, options, source)
    windows, labels = _by_activity(dataset) if options.task == "activity" else (dataset.windows, (*dataset.subjects,))
    # Settings and thresholds are chosen across sessions, as the test is; the model is then fitted afresh on both.
    by_session = split_as(source.model_copy(update={"validation": "session"}), windows, labels)
    splits = split_as(source, windows, labels)
    strangers = splits.test[splits.strangers & (splits.test.y == 0)].subjects if source.owner else []
    if options.task == "activity":
        _require_every_activity(splits)
    else:
        for used in [splits, by_session] if source.owner else [splits]:
            require_everyone(used, [subject for subject in dataset.subjects if subject not in strangers])
    fit, settings = _fitter(by_session, options, dataset)
    if source.owner:
        fit = partial(_fit_with, fit, authentication.false_walks(by_session.train.x, dataset.windowing, options.seed))
    fitted = fit(splits.development if source.validation == "session" else splits.train)
    decision = None
    if source.owner:
        decision = authentication.decision(lambda samples: fit(samples).scores, fitted.scores, by_session, options.far)
    spec = Spec(
        model=options.model,
        task=options.task,
        domain="gait",
        outputs=("classify",),
        labels=splits.labels,
        threshold=decision.window_threshold if decision else None,
        decision=decision,
        windowing=dataset.windowing,
        data=source,
    )
    return Trained(fitted, spec, splits, evaluate(spec, splits, fitted.scores(splits.test.x), settings))


def _fit_with(fit: Callable[[Samples], Fitted], impostors: np.ndarray, samples: Samples) -> Fitted:
    return fit(authentication.with_impostors(samples, impostors))


def _by_activity(dataset: Dataset) -> tuple[Samples, tuple[str, ...]]:
    """The windows with their activities as targets, and the labels."""
    labels, windows = tuple(dataset.activities), dataset.windows
    if "" in labels or len(labels) < 2:
        problem = "some recordings name no activity" if "" in labels else f"the only activity is {labels[0]}"
        raise InputError(f"--task activity needs two or more, and {problem}; name files as in P1-walk-1.csv")
    return replace(windows, y=np.array(list(map(labels.index, windows.arrays["activity"])))), labels


def _require_every_activity(splits: Splits) -> None:
    if absent := [str(label) for number, label in enumerate(splits.labels) if number not in splits.train.targets]:
        raise InputError(
            f"no training windows are left for {', '.join(absent)}, with {splits.description} held out; "
            "record each activity from more people, or remove its files"
        )


def _train_embedding(dataset: Dataset, options: Options, source: DataSource) -> Trained:
    from edgegait.gait.verification import assessment, embedding, margin

    splits = split_as(source, dataset.windows, tuple(dataset.subjects))
    assessment.require_enough_windows(splits, options.seed)
    network: Fitted
    settings: dict[str, int] = {}
    if options.has_angular_margin:
        network = margin.fit(splits.train, options, dataset.windowing)
    else:
        network, settings = embedding.fit(splits, options, dataset.windowing.channels)
    enrolment, verification = assessment.assess(network.scores, dataset, splits, options)
    spec = Spec(
        model=options.model,
        task="verify",
        domain="gait",
        outputs=("embed",),
        enrolment=enrolment,
        windowing=dataset.windowing,
        data=source,
    )
    return Trained(network, spec, splits, evaluation_of(spec, splits, settings, verification=verification))


def check_options(options: Options) -> None:
    for name, choices in {"model": (*ESTIMATORS, *NETWORKS), "task": TASKS, "split": SPLITS}.items():
        if getattr(options, name) not in (*choices, None):
            raise InputError(f"there is no {name} {getattr(options, name)!r}; choose from {', '.join(choices)}")
    if options.tune and options.model not in ESTIMATORS:
        raise InputError(f"--tune is for {', '.join(ESTIMATORS)}; {options.model} has no grid")
    if options.epochs and options.model in ESTIMATORS:
        raise InputError(f"--epochs is for networks, not for {options.model}")
    if options.subject is not None and options.task != "authenticate":
        raise InputError("--subject names the owner of an authenticator; add --task authenticate")
    if options.far != Options.far and options.task not in ("authenticate", "verify"):
        raise InputError(
            "--far sets the threshold of a model that accepts or rejects; add --task authenticate or verify"
        )
    if options.triplet and options.task != "verify":
        raise InputError("--triplet chooses how an embedding is trained; add --task verify")
    if not 0 < options.far < 1:
        raise InputError("--far must lie between 0 and 100%")
    if options.ablation and (options.ablation not in ABLATIONS or not options.model.startswith("gaitformer")):
        raise InputError(f"--ablation is for gaitformer and gaitformer-small, and is one of {', '.join(ABLATIONS)}")
    if options.task == "verify" and options.model in ESTIMATORS:
        raise InputError(f"--task verify trains a network's embedding; choose from {', '.join(NETWORKS)}")
    if options.task == "verify" and options.test_split != "session":
        raise InputError("--task verify holds out people, and reports a random and a session split; leave out --split")
    if options.split == "people" and options.task != "activity":
        raise InputError(f"--split people is for --task activity; to {options.task} people, a model must have met them")
    if options.fold and options.task != "verify" and options.test_split != "people":
        raise InputError("--fold chooses the people that a model is tested on; add --task verify or --task activity")


def _source(dataset: Dataset, options: Options) -> DataSource:
    subjects = dataset.subjects
    if len(subjects) < 2 and options.task != "activity":
        raise InputError(f"{dataset.path} has only one subject, {subjects[0]}; telling people apart takes at least two")
    owner = next((name for name in subjects if name.casefold() == (options.subject or "").casefold()), None)
    if options.task == "authenticate" and owner is None:
        problem = f"there is no subject {options.subject}" if options.subject else "an authenticator needs an owner"
        raise InputError(f"{problem}; pass --subject with one of {', '.join(subjects)}, or all")
    return DataSource(
        path=str(dataset.path.resolve()),
        fingerprint=fingerprint(dataset.entries),
        split=options.test_split,
        seed=options.seed,
        synthetic=dataset.synthetic,
        reading=dataset.reading,
        activity=dataset.activity,
        owner=owner,
        fold=options.fold if options.task == "verify" or options.test_split == "people" else None,
        validation="session" if options.model in ESTIMATORS else "slice",
    )


def _fitter(splits: Splits, options: Options, dataset: Dataset) -> tuple[Callable[[Samples], Fitted], dict[str, Any]]:
    """A function that fits the model to samples, and the settings that tuning chose. Only one library is loaded."""
    if options.model in NETWORKS:
        from edgegait.gait import network

        return partial(network.fit, options=options, windowing=dataset.windowing), {}
    from edgegait.gait import estimators

    settings = estimators.tune(splits, options, dataset.windowing) if options.tune else {}
    return partial(estimators.fit, options=options, windowing=dataset.windowing, settings=settings), settings
