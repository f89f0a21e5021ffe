"""Fitting a network: first whether it can be done at all, which needs no training."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgegait import passes
from edgegait.compress.calibration import spread
from edgegait.compress.clock import Clock
from edgegait.compress.dequantize import to_float
from edgegait.compress.exam import Exam
from edgegait.compress.pruning import Pruner, sample
from edgegait.data.splits import Splits
from edgegait.fit.budget import Budget, Findings, Trial
from edgegait.fit.recipe import Recipe
from edgegait.ir import Graph
from edgegait.model import Model


def explore(
    model: Model, splits: Splits, budget: Budget, clock: Clock, quantized: bool, keep_float: Collection[str], seed: int
) -> Findings:
    if model.graph.is_quantized:
        model = replace(model, graph=passes.optimize(to_float(model.graph)))
    recipe = Recipe(splits.train.x, splits.train.y, quantized, frozenset(keep_float))
    exam = Exam.on(model, splits.validation, seed)
    trials: list[Trial] = []
    for graph, way in _smallest(model.graph, recipe, budget), (model.graph, recipe):
        deployed, changes = way.deploy(graph), way.changes(model.graph, graph, recipe)
        score = exam.grade(deployed).score
        trials.append(budget.trial(replace(model, graph=deployed), score, changes, measured=not trials))
    if not trials[0].candidate.fits:
        return Findings(exam.metric, exam.baseline, trials)
    from edgegait.fit.descent import Descent  # It loads torch.

    descent = Descent(exam, splits.train, recipe, budget, clock, seed)
    sensors = descent.sensor_losses(descent.run())
    return Findings(exam.metric, exam.baseline, trials + descent.trials, sensors)


def _smallest(graph: Graph, recipe: Recipe, budget: Budget) -> tuple[Graph, Recipe]:
    """One channel in each layer, no branch that can go, and 4-bit weights wherever they help."""
    x = recipe.x[spread(len(recipe.x), 8)]
    pruner = Pruner(graph)
    graph = pruner.without(np.array([number for group in pruner.groups for number in group[1:]]), sample(graph, x))

    def costs(graph: Graph, recipe: Recipe = recipe) -> tuple[float, int]:
        return budget.loads(recipe.sketch(graph), "speed").max(), graph.macs

    while (smaller := min(Pruner(graph).without_a_branch(sample(graph, x)), key=costs, default=None)) is not None:
        graph = smaller
    for name in recipe.packable(graph):
        recipe = min(recipe, replace(recipe, four_bit=recipe.four_bit | {name}), key=lambda way: costs(graph, way))
    return graph, recipe
