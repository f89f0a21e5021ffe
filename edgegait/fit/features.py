"""`--features`: choosing a scikit-learn model's features on validation data, and fitting it again."""

from dataclasses import dataclass
from itertools import chain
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
    shop = Workshop(model, splits, seed, selector)
    if features != "auto" and features > shop.width:
        raise InputError(f"--features {features}: the model has only {shop.width} features")
    if features == "auto":
        counts = [count for count in shop.counts if model.spec.threshold is None or count >= _FEWEST_TO_AUTHENTICATE]
    else:
        counts = [features] * (features < shop.width)
    tried = list[_Tried]()
    with Clock("Choosing features", len(counts) + 2) as clock:
        reference = _reference(shop)
        everything = _try(shop, Recipe(), reference)
        for count in counts:
            clock.advance(1)
            tried.append(_try(shop, shop.recipe(count), reference))
            if tried[-1].is_safe or tried[-1].trial.features < count:
                break
        tried.append(everything)
        chosen = _choose(tried, flash_limit_bytes) if features == "auto" else tried[0]
        if chosen is not everything:
            model = shop.model(shop.finish(chosen.recipe), chosen.rehearsal)
    return model, Selection(
        metric=shop.metric,
        baseline=reference.score,
        summary=_summary(shop, reference, tried, chosen, features == "auto"),
        kept=shop.names(chosen.recipe.columns or tuple(range(shop.width))),
        curve=tuple(each.trial.model_copy(update={"chosen": each is chosen}) for each in tried),
    )


def _reference(shop: Workshop) -> Rehearsal:
    """All features, fitted as the smaller sets are, so that what whitening gains does not hide what they lose."""
    whole = shop.recipe(shop.width) if shop.whitens else None
    return max(shop.baseline, shop.rehearse(whole), key=lambda each: each.score) if whole else shop.baseline


def _try(shop: Workshop, recipe: Recipe, reference: Rehearsal) -> _Tried:
    rehearsal = shop.rehearse(recipe) if recipe.columns else shop.baseline
    graph = (shop.packed(shop.model(rehearsal.pipeline)) if recipe.columns else shop.packed_given).graph
    cycles, flash_bytes, _ = c.estimate(graph)
    # Stored samples, and the splits of trees that are not boosted, grow with the data.
    kinds = Machine if hasattr(shop.estimator, "learning_rate") else Machine | Forest
    for node in graph.nodes if recipe.columns else ():
        if isinstance(node.op, kinds):
            (kernel,) = candidates((node,))
            flash_bytes += round((shop.growth - 1) * kernel.flash_bytes)
            cycles += round((shop.growth - 1) * kernel.cycles) * isinstance(node.op, Machine)
    features = len(recipe.columns or range(shop.width))
    is_near = reference.score - rehearsal.score <= _ALLOWED_LOSS
    is_safe = is_near and shop.loss_bound(reference, rehearsal) <= _ALLOWED_LOSS
    trial = Trial(features=features, cycles=cycles, flash_bytes=flash_bytes, score=rehearsal.score)
    return _Tried(recipe, rehearsal, trial, is_near, is_safe)


def _cheapest(tried: list[_Tried]) -> _Tried:
    """The first smaller set that is safe; or the first that is near, which may be all features; or the best."""
    passing = chain((each for each in tried[:-1] if each.is_safe), (each for each in tried if each.is_near))
    return next(passing, max(tried, key=lambda each: each.trial.score))


def _choose(tried: list[_Tried], flash_limit_bytes: int) -> _Tried:
    """The cheapest set. If that is too big, the best that fits, unless it loses much."""
    cheapest = _cheapest(tried)
    if cheapest.trial.flash_bytes <= flash_limit_bytes:
        return cheapest
    floor = tried[-1].trial.score - _LOSS_WORTH_FITTING
    fitting = [each for each in tried if each.trial.flash_bytes <= flash_limit_bytes and each.trial.score >= floor]
    return max(fitting, key=lambda each: each.trial.score, default=cheapest)


def _summary(shop: Workshop, reference: Rehearsal, tried: list[_Tried], chosen: _Tried, is_automatic: bool) -> str:
    if chosen.recipe.columns is None:
        return (
            f"All {shop.width} features were kept" + ": every smaller set lost more than 1 point" * is_automatic + "."
        )
    method = "mutual information" if shop.selector == "mi" else "what each adds for its cost"
    reason = "the cheapest set that loses at most 1 point" + ", with 95% confidence" * chosen.is_safe
    if chosen is not _cheapest(tried):
        reason = "the best set that fits the flash"
    elif not chosen.is_near:
        reason = "the best set, though none is within 1 point"
    return (
        f"Kept {chosen.trial.features} of {shop.width} features, ranked by {method}{f': {reason}' * is_automatic}. "
        f"The {shop.metric} on validation data is {chosen.trial.score:.3f}, against {reference.score:.3f} with "
        f"all. The model was then fitted again on all training data{', on whitened features' * chosen.recipe.whitened}."
    )
