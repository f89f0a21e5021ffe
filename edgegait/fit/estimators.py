"""`--fit` for scikit-learn's models: for each number of features, the largest estimator that meets the limits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgegait.compress.classical import levers
from edgegait.compress.classical.refit import Recipe
from edgegait.compress.clock import Clock
from edgegait.data.splits import Splits
from edgegait.features import pipelines
from edgegait.fit.budget import Budget, Findings, Trial
from edgegait.fit.record import SensorLoss
from edgegait.fit.sensors import blindfolds
from edgegait.fit.workshop import Workshop
from edgegait.model import Model
from edgegait.ops.signal import Signal

_LEAST_SHARE = 1e-4
_ATTEMPTS = 5
_AIM, _NEAR_ENOUGH = 0.97, 0.88  # Shares of the tightest limit.
_MOST_FOR_WHITENING = 0.2  # Of any limit.
_HOPELESS_LOSS = 0.04  # Against the best so far: still fewer features will not win.


def explore_estimator(model: Model, splits: Splits, budget: Budget, clock: Clock, packed: bool, seed: int) -> Findings:
    search = _Search(Workshop(model, splits, seed), budget, packed)
    shop = search.shop
    least = replace(shop.recipe(1), share=_LEAST_SHARE, whitened=False)
    trials = {least: search.trial(least, measured=True)}
    if not trials[least].candidate.fits:
        return Findings(shop.metric, shop.baseline.score, list(trials.values()))

    share, choices = 1.0, [None, *reversed(shop.counts)]
    for count in choices:
        if found := search.largest(replace(search.recipe(count), share=share)):
            share, trials[found] = found.share, search.trial(found)
            if trials[found].candidate.score < max(t.candidate.score for t in trials.values()) - _HOPELESS_LOSS:
                break
        clock.advance(clock.planned_seconds / len(choices))
        if clock.is_out:
            break

    # The cost model may flatter a candidate. A measurement corrects it, and the candidate is then made again.
    for _ in range(_ATTEMPTS):
        best = max(trials, key=lambda recipe: budget.rank(trials[recipe]))
        if trials[best].candidate.measured:
            break
        trials[best] = search.trial(best, measured=True)
        if not trials[best].candidate.fits and (found := search.largest(replace(best, share=_AIM * best.share))):
            trials[found] = search.trial(found)
    sensors = tuple(search.sensor_losses(best, trials[best].candidate.score, clock))
    return Findings(shop.metric, shop.baseline.score, list(trials.values()), sensors)


@dataclass
class _Search:
    shop: Workshop
    budget: Budget
    packed: bool

    def __post_init__(self) -> None:
        self._models: dict[Recipe, Model] = {}

    def model(self, recipe: Recipe) -> Model:
        """Fitted on all training data, so that its cost is the real one."""
        if recipe == Recipe():
            return self.shop.packed_given if self.packed else self.shop.given
        if recipe not in self._models:
            model = self.shop.model(self.shop.finish(recipe))
            self._models[recipe] = self.shop.packed(model) if self.packed else model
        return self._models[recipe]

    def recipe(self, count: int | None) -> Recipe:
        """For that many features, whitened unless the matrix would take too much of a limit."""
        recipe = self.shop.recipe(count) if count else Recipe()
        if not recipe.whitened:
            return recipe
        smallest = (replace(recipe, share=_LEAST_SHARE, whitened=whitened) for whitened in (True, False))
        whitened_loads, plain_loads = (self.budget.loads(self.model(each).graph) for each in smallest)
        return replace(recipe, whitened=bool((whitened_loads - plain_loads).max() <= _MOST_FOR_WHITENING))

    def largest(self, recipe: Recipe) -> Recipe | None:
        """With the same features, about the largest share that fits by the cost model."""
        best, previous = None, None
        for _ in range(_ATTEMPTS):
            share, load = recipe.share, self.budget.loads(self.model(recipe).graph).max()
            if load <= 1:
                best = recipe if best is None or share > best.share else best
                if load >= _NEAR_ENOUGH or share == 1:
                    break
            # A line through the last two attempts finds the part of the cost that does not shrink.
            slope = (load - previous[1]) / (share - previous[0]) if previous else load / share
            aimed = min(1.0, max(share + (_AIM - load) / max(slope, 1e-6), share / 10, _LEAST_SHARE))
            if aimed == share or (load > 1 and slope <= 0):
                break
            previous, recipe = (share, load), replace(recipe, share=float(aimed))
        self._models = {r: model for r, model in self._models.items() if r.columns != recipe.columns or r == best}
        return best

    def trial(self, recipe: Recipe, *, measured: bool = False) -> Trial:
        model, rehearsal = self.model(recipe), self.shop.rehearse(recipe)
        if model.spec.threshold is not None:
            model = replace(model, spec=model.spec.model_copy(update={"threshold": self.shop.threshold(rehearsal)}))
        before, after = levers.sizes(self.shop.estimator), levers.sizes(pipelines.steps(model.estimator)[-1][1])
        before["features"], after["features"] = self.shop.width, len(recipe.columns or range(self.shop.width))
        changes = tuple(f"{after[noun]:,} in place of {n:,} {noun}" for noun, n in before.items() if after[noun] != n)
        changes += ("features whitened",) * recipe.whitened
        return self.budget.trial(model, rehearsal.score, changes, measured=measured)

    def sensor_losses(self, recipe: Recipe, score: float, clock: Clock) -> Iterator[SensorLoss]:
        """The same recipe, with as many features chosen among those that do not read the channels."""
        graphs = self.shop.feature_graphs
        reads = [[c for n in g.nodes if isinstance(n.op, Signal) for c in n.op.channels] for g in graphs]
        for fold in blindfolds(self.shop.given, self.shop.samples.x[:1]) if reads else ():
            among = [column for column, channels in enumerate(reads) if fold.keep[0, channels].all()]
            if among and not clock.is_out:
                blind = self.shop.recipe(len(recipe.columns or among), among)
                rehearsal = self.shop.rehearse(replace(blind, share=recipe.share, whitened=recipe.whitened))
                yield SensorLoss(name=fold.name, loss=score - rehearsal.score)
