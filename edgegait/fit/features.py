"""`--features`: choosing a scikit-learn model's features on validation data, and fitting it again."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from edgegait.backends import c
from edgegait.backends.c.kernel import candidates
from edgegait.compress.classical.refit import Recipe, Rehearsal
from edgegait.compress.clock import Clock
from edgegait.data.splits import Splits
from edgegait.errors import InputError
from edgegait.fit.selection import Selection, Trial
from edgegait.fit.workshop import Workshop
from edgegait.model import Model
from edgegait.ops.machines import Machine
from edgegait.ops.trees import Forest

_ALLOWED_LOSS = 0.01
_LOSS_WORTH_FITTING = 0.03  # A model that the board cannot hold is of no use, so more is allowed to make it fit.
# Validation has only a recording or two of the owner, and no strangers, so a handful of features can pass it by luck.
_FEWEST_TO_AUTHENTICATE = 48


@dataclass(frozen=True)
class _Tried:
    recipe: Recipe
    rehearsal: Rehearsal
    trial: Trial
    is_near: bool  # Whether its loss is within the allowance.
    is_safe: bool  # Whether that holds with confidence.


def minimize(
    model: Model, splits: Splits, features: int | Literal["auto"], selector: str, flash_limit_bytes: int, seed: int = 0
) -> tuple[Model, Selection]:
    """The float model with fewer features, and how they were chosen."""
    shop = Workshop(model, splits, seed)
    if features != "auto" and features > shop.width:
        raise InputError(f"--features {features}: the model has only {shop.width} features")
    if features == "auto":
        counts = [count for count in shop.counts if model.spec.threshold is None or count >= _FEWEST_TO_AUTHENTICATE]
    else:
        counts = [features] * (features < shop.width)
    ranked, order, tried = shop.ranked(selector), list[int](), list[_Tried]()
    with Clock("Choosing features", len(counts) + 2) as clock:
        everything = _try(shop, Recipe())
        for count in counts:
            clock.advance(1)
            order += islice(ranked, count - len(order))
            tried.append(_try(shop, Recipe(tuple(sorted(order)))))
            if tried[-1].is_safe or len(order) < count:
                break
        tried.append(everything)
        chosen = _choose(tried, flash_limit_bytes) if features == "auto" else tried[0]
        if chosen is not everything:
            model = shop.model(shop.finish(chosen.recipe), chosen.rehearsal)
    return model, Selection(
        metric=shop.metric,
        baseline=shop.baseline.score,
        summary=_summary(shop, tried, chosen, selector, features == "auto"),
        kept=shop.names(chosen.recipe.columns or tuple(range(shop.width))),
        curve=tuple(each.trial.model_copy(update={"chosen": each is chosen}) for each in tried),
    )


def _try(shop: Workshop, recipe: Recipe) -> _Tried:
    rehearsal = shop.rehearse(recipe) if recipe.columns else shop.baseline
    graph = shop.packed(shop.model(rehearsal.pipeline) if recipe.columns else shop.given).graph
    cycles, flash_bytes, _ = c.estimate(graph)
    # Stored samples, and the splits of trees that are not boosted, grow with the data.
    kinds = Machine if hasattr(shop.estimator, "learning_rate") else Machine | Forest
    for node in graph.nodes if recipe.columns else ():
        if isinstance(node.op, kinds):
            (kernel,) = candidates((node,))
            flash_bytes += round((shop.growth - 1) * kernel.flash_bytes)
            cycles += round((shop.growth - 1) * kernel.cycles) * isinstance(node.op, Machine)
    features = len(recipe.columns or range(shop.width))
    is_near = shop.baseline.score - rehearsal.score <= _ALLOWED_LOSS
    is_safe = is_near and shop.loss_bound(shop.baseline, rehearsal) <= _ALLOWED_LOSS
    trial = Trial(features=features, cycles=cycles, flash_bytes=flash_bytes, score=rehearsal.score)
    return _Tried(recipe, rehearsal, trial, is_near, is_safe)


def _cheapest(tried: list[_Tried]) -> _Tried:
    """The first smaller set that is safe. Failing that, the first that is near, which may be all features."""
    return next(chain((each for each in tried[:-1] if each.is_safe), (each for each in tried if each.is_near)))


def _choose(tried: list[_Tried], flash_limit_bytes: int) -> _Tried:
    """The cheapest set. If that is too big, the best that fits, unless it loses much."""
    cheapest = _cheapest(tried)
    if cheapest.trial.flash_bytes <= flash_limit_bytes:
        return cheapest
    floor = tried[-1].trial.score - _LOSS_WORTH_FITTING
    fitting = [each for each in tried if each.trial.flash_bytes <= flash_limit_bytes and each.trial.score >= floor]
    return max(fitting, key=lambda each: each.trial.score, default=cheapest)


def _summary(shop: Workshop, tried: list[_Tried], chosen: _Tried, selector: str, is_automatic: bool) -> str:
    if chosen.recipe.columns is None:
        return (
            f"All {shop.width} features were kept" + ": every smaller set lost more than 1 point" * is_automatic + "."
        )
    method = "mutual information" if selector == "mi" else "what each adds for its cost"
    reason = "the cheapest set that loses at most 1 point" + ", with 95% confidence" * chosen.is_safe
    if chosen is not _cheapest(tried):
        reason = "the best set that fits the flash"
    return (
        f"Kept {chosen.trial.features} of {shop.width} features, ranked by {method}{f': {reason}' * is_automatic}. "
        f"The {shop.metric} on validation data is {chosen.trial.score:.3f}, against {shop.baseline.score:.3f} with "
        "all. The model was then fitted again on all training data."
    )
