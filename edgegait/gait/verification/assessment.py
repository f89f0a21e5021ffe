"""What a trained embedding needs in order to enrol people, and how well it verifies those it has never seen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edgegait.data.dataset import Dataset
from edgegait.data.splits import Samples, Splits, earlier_and_later
from edgegait.domains.base import Score
from edgegait.domains.imu import is_walking
from edgegait.evaluation import metrics, owners
from edgegait.evaluation.owners import Trials
from edgegait.gait.evaluation import ScorerResult, Verification, det_points
from edgegait.gait.options import SCORERS, Options
from edgegait.gait.verification import protocol, scorers, walking
from edgegait.ir import evaluate
from edgegait.spec import Decision, Enrolment

_OTHER_RATES = 0.0001, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1  # Stored too, for `enroll --far`.
_MOST_PEOPLE = 60  # Every two are tried against each other.


def require_enough_windows(splits: Splits, seed: int) -> None:
    """Refuse before training what `assess` would refuse after it."""
    for part in splits.development, splits.test:
        protocol.across_sessions(part, seed)


def assess(
    embed: Callable[[np.ndarray], np.ndarray], dataset: Dataset, splits: Splits, options: Options
) -> tuple[Enrolment, Verification]:
    """The test people take no part in the first."""
    impostors = embed(scorers.impostor_windows(splits.train.x, dataset.windowing.channels))

    def trials_among(samples: Samples, names: tuple[str, ...] = SCORERS) -> dict[str, Trials]:
        samples = samples[np.isin(samples.arrays["subject"], samples.subjects[:_MOST_PEOPLE])]
        (earlier, later), walks = earlier_and_later(samples), is_walking(samples.x, dataset.windowing)
        embedded = replace(samples, x=embed(samples.x))
        enrolled, tested = embedded[earlier & walks], embedded[later]
        walking.require_walkers(samples, enrolled)
        return {name: Trials.among(partial(_scorer, name, impostors), enrolled, tested, walks[later]) for name in names}

    unseen = trials_among(splits.validation)
    # A binary SVM has learnt to reject the people of training, so they say nothing of its threshold.
    crowd = unseen | trials_among(splits.development, tuple(name for name in SCORERS if name != "bsvm"))
    needed = {far: owners.needed_people(far) for far in sorted({options.far, *_OTHER_RATES})}
    people = len(splits.validation.subjects)
    fits_tail = {"templates"} if options.has_angular_margin else set()
    table = {name: owners.decisions(unseen[name], crowd[name], people, needed, name in fits_tail) for name in SCORERS}
    enrolment = walking.requirements(dataset, splits.development, table, options.far)

    test, tried = embed(splits.test.x), trials_among(splits.test)

    def results(trials: dict[str, protocol.Enrolled]) -> dict[str, ScorerResult]:
        attempts = {name: protocol.attempt(name, trials, test, impostors) for name in SCORERS}
        return {name: _result(each, enrolment.thresholds[name]) for name, each in attempts.items()}

    trials, later = protocol.across_sessions(splits.test, options.seed)
    decisions = {name: enrolment.decision(name) for name in SCORERS}
    return enrolment, Verification(
        people=splits.test.subjects,
        random_halves=results(protocol.random_halves(splits.test, options.seed)),
        across_sessions=results(trials),
        later_data=later,
        decided={name: _decided(tried[name], decisions[name]) for name in SCORERS},
        decision=decisions[enrolment.scorer],
    )


def _scorer(name: str, impostors: np.ndarray, owner: np.ndarray) -> Score:
    graph = scorers.fit(name, owner, impostors)
    return lambda embeddings: evaluate(graph, embeddings)[:, 0]


def _decided(trials: Trials, decision: Decision | None) -> tuple[float, float]:
    assert decision
    return metrics.far_frr(trials.genuine, trials.verdicts(decision)[0])


def _result(attempts: protocol.Attempts, threshold: float) -> ScorerResult:
    genuine, scores = attempts.genuine, attempts.scores
    claims = {person: attempts.claimed == person for person in dict.fromkeys(attempts.claimed.tolist())}
    far, frr = metrics.far_frr(genuine, scores >= threshold)
    return ScorerResult(
        eer=metrics.eer(genuine, scores),
        user_eer={person: metrics.eer(genuine[own], scores[own]) for person, own in claims.items()},
        threshold=threshold,
        far=far,
        frr=frr,
        det=det_points(genuine, scores),
    )
