"""Trials of people who claim to be an owner: their error rates, and the thresholds that hold a false-accept rate."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgegait.data.splits import Samples
from edgegait.domains import attempts
from edgegait.domains.base import Score
from edgegait.evaluation import bootstrap, metrics
from edgegait.spec import Decision

_CAUTION = 10  # Where people are few, new ones have been accepted several times as often as those at hand.
_RULE_OF_THREE = 3  # With no error in n independent trials, the rate is below 3 / n at 95% confidence.
_FEWEST_PEOPLE, _OWNERS_REJECTED = 4, 0.1
_TAIL_SHARE = 0.25  # Of impostors' scores. A fit to fewer follows the one pair that is most alike.
_BISECTIONS = 24


@dataclass(frozen=True)
class Trials:
    """For each window that was scored against an owner. A recording's windows are in order."""

    scores: np.ndarray
    owner: np.ndarray
    person: np.ndarray
    recording: np.ndarray
    runs: np.ndarray  # [window, attempts.MOST_WINDOWS]: the attempt that starts there.

    @classmethod
    def of(cls, scores: np.ndarray, owner: str, samples: Samples) -> "Trials":
        people = samples.arrays["subject"]
        recording = np.unique(samples.arrays.get("recording", people), return_inverse=True)[1]
        return cls(scores, np.full(len(scores), owner), people, recording, attempts.runs(recording))

    @classmethod
    def joined(cls, parts: Iterable["Trials"]) -> "Trials":
        each = list(parts)
        starts = np.cumsum([0, *(len(part.scores) for part in each)])
        arrays = [
            (part.scores, part.owner, part.person, part.recording, part.runs + at)
            for part, at in zip(each, starts, strict=False)
        ]
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    @classmethod
    def among(
        cls, enrol: Callable[[np.ndarray], Score], enrolled: Samples, tested: Samples, walks: np.ndarray
    ) -> "Trials":
        """Everyone against everyone, given embeddings as `x`. A tested window that does not walk scores lowest."""
        scorers = {name: enrol(enrolled.x[enrolled.subject == name]) for name in enrolled.subjects}
        scores = {name: score(tested.x) for name, score in scorers.items()}
        lowest = min(each.min() for each in scores.values()) - 1
        return cls.joined(cls.of(np.where(walks, each, lowest), name, tested) for name, each in scores.items())

    @cached_property
    def genuine(self) -> np.ndarray:
        return self.owner == self.person

    @property
    def gap(self) -> float:
        """Between an owner's usual score and an impostor's."""
        return float(self.scores[self.genuine].mean() - self.scores[~self.genuine].mean())

    def verdicts(self, decision: Decision) -> tuple[np.ndarray, np.ndarray]:
        """Of the attempt from each window, and how many windows it takes."""
        return attempts.decide(self.scores[self.runs], decision.threshold, decision.scale)

    def attempt_scores(self, scale: float) -> np.ndarray:
        """For each attempt, the highest threshold at which it is accepted."""
        scores = self.scores[self.runs].astype(np.float32)
        low, high = scores.min(1, keepdims=True) - scale, scores.max(1, keepdims=True)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            passes = attempts.decide(scores, middle, scale)[0][:, None]
            low, high = np.where(passes, middle, low), np.where(passes, high, middle)
        return high[:, 0]


def needed_pairs(far: float) -> int:
    """Of an owner and a stranger, since one pair's attempts succeed or fail together."""
    return math.ceil(_RULE_OF_THREE / far)


def needed_people(far: float) -> int:
    """Of whom each two make a pair."""
    return math.ceil((1 + math.sqrt(1 + 8 * needed_pairs(far))) / 2)


def above(impostor_scores: np.ndarray, far: float) -> float:
    """The lowest float32 that accepts no more than that share of these scores."""
    return float(np.nextafter(np.float32(np.quantile(impostor_scores, 1 - far, method="higher")), np.float32(np.inf)))


def above_fitted_tail(impostor_scores: np.ndarray, far: float) -> float:
    """Where an exponential tail, fitted to the highest scores, leaves that share. For scores with no upper bound."""
    start = np.quantile(impostor_scores, 1 - _TAIL_SHARE)
    excess = impostor_scores[impostor_scores > start] - start
    share = len(excess) / len(impostor_scores)
    return float(start + excess.mean() * math.log(share / far)) if share > far else above(impostor_scores, far)


def decisions(
    unseen: Trials, crowd: Trials, people: int, needed: dict[float, int], fits_tail: bool = False
) -> tuple[Decision, ...]:
    """One for each false-accept rate, which `needed` gives with the people that could vouch for it.

    The impostors of `unseen` are those `people`, who were outside training. `crowd` has everyone at hand.
    """
    scale = max(unseen.gap / 2, 1e-3)
    windows, sequences = (unseen.scores, crowd.scores), (unseen.attempt_scores(scale), crowd.attempt_scores(scale))
    above_crowd = above_fitted_tail if fits_tail else above

    def threshold(far: float, new: np.ndarray, known: np.ndarray) -> float:
        least = above(new[~unseen.genuine], far)
        if people >= needed[far]:
            return least
        stricter = above_crowd(known[~crowd.genuine], far / _CAUTION), metrics.eer_threshold(unseen.genuine, new)
        if people < _FEWEST_PEOPLE:  # So few say next to nothing of strangers, but much of how an owner scores.
            least = max(least, float(np.quantile(new[unseen.genuine], _OWNERS_REJECTED)))
        return float(np.float32(max(least, *stricter)))

    return tuple(
        Decision(
            window_threshold=threshold(far, *windows),
            threshold=threshold(far, *sequences),
            scale=scale,
            far=far,
            people=people,
            more_people=max(0, needed[far] - people),
        )
        for far in needed
    )


def rate(errors: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """A share, and its 95% interval.

    Errors come in groups, such as one person's. So whole groups are resampled, and the upper end is never below what
    that many trials could have missed.
    """
    numbers = np.unique(groups, return_inverse=True)[1]
    wrong, tried = np.bincount(numbers, errors), np.bincount(numbers)
    draws = bootstrap.resampled(lambda which: wrong[which].sum() / tried[which].sum(), len(tried), None)
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(errors.mean()), float(low), float(max(high, 1 - 0.05 ** (1 / len(tried))))
