"""What a trained embedding needs in order to enrol people, and how well it verifies those it has never seen."""

from collections.abc import Callable

import numpy as np

from edgegait.data import metrics
from edgegait.data.dataset import Dataset
from edgegait.data.splits import Splits
from edgegait.gait.evaluation import ScorerResult, Verification, det_points
from edgegait.gait.options import SCORERS
from edgegait.gait.verification import protocol, walking
from edgegait.spec import Enrolment


def require_enough_windows(splits: Splits, seed: int) -> None:
    """Refuse before training what `assess` would refuse after it."""
    for part in splits.validation, splits.test:
        protocol.across_sessions(part, seed)


def assess(
    embed: Callable[[np.ndarray], np.ndarray], dataset: Dataset, splits: Splits, seed: int
) -> tuple[Enrolment, Verification]:
    """Thresholds come from the validation people, across sessions. The test people take no part in them."""
    development, validation, test = (embed(part.x) for part in (splits.train, splits.validation, splits.test))
    trials, _ = protocol.across_sessions(splits.validation, seed)
    thresholds = {
        scorer: float(np.float32(protocol.attempt(scorer, trials, validation, development).threshold))
        for scorer in SCORERS
    }

    def results(trials: dict[str, protocol.Trial]) -> dict[str, ScorerResult]:
        return {name: _result(protocol.attempt(name, trials, test, development), thresholds[name]) for name in SCORERS}

    trials, later = protocol.across_sessions(splits.test, seed)
    verification = Verification(
        people=splits.test.subjects,
        random_halves=results(protocol.random_halves(splits.test, seed)),
        across_sessions=results(trials),
        later_data=later,
    )
    return walking.requirements(dataset, splits.development, thresholds), verification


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
