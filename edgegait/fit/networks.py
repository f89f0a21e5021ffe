"""Fitting a network: first whether it can be done at all, which needs no training."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgegait import passes
from edgegait.compress.calibration import spread
from edgegait.compress.clock import Clock
from edgegait.compress.dequantize import to_float
from edgegait.compress.exam import Exam, reads_motion
from edgegait.compress.pruning import Pruner, sample
from edgegait.data.augment import rotate
from edgegait.data.splits import Samples, Splits
from edgegait.fit.budget import Budget, Findings
from edgegait.fit.recipe import Recipe
from edgegait.ir import Graph
from edgegait.model import Model

_EXAM_SAMPLES = 3000
_EXAM_MACS = 2e10


def explore(
    model: Model, splits: Splits, budget: Budget, clock: Clock, quantized: bool, keep_float: Collection[str], seed: int
) -> Findings:
    if model.graph.is_quantized:
        model = replace(model, graph=passes.optimize(to_float(model.graph)))
    recipe = Recipe(splits.train.x, splits.train.y, quantized, frozenset(keep_float))
    exam = Exam(model, _questions(model, splits.validation, seed))
    smallest = _smallest(model.graph, recipe, budget)
    trials = []
    for graph in smallest, model.graph:
        deployed, changes = recipe.deploy(graph), recipe.changes(model.graph, graph, recipe)
        score = exam.grade(deployed).score
        trials.append(budget.trial(replace(model, graph=deployed), score, changes, measured=graph is smallest))
    if not trials[0].candidate.fits:
        return Findings(exam.metric, exam.baseline, trials)
    from edgegait.fit.descent import Descent  # It loads torch.

    descent = Descent(exam, splits.train, recipe, budget, clock, seed)
    sensors = descent.sensor_losses(descent.run())
    return Findings(exam.metric, exam.baseline, trials + descent.trials, sensors)


def _questions(model: Model, validation: Samples, seed: int) -> Samples:
    """Motion windows are also asked turned, as a later session would give them: unturned, they are too easy."""
    count = int(np.clip(_EXAM_MACS / max(model.graph.macs, 1), 256, _EXAM_SAMPLES))
    validation, rng = validation[spread(len(validation), count)], np.random.default_rng([seed, 1])
    copies = min(count // len(validation) - 1, 7) if reads_motion(model) else 0
    return sum((replace(validation, x=rotate(validation.x, rng)) for _ in range(copies)), validation)


def _smallest(graph: Graph, recipe: Recipe, budget: Budget) -> Graph:
    """One channel in each layer, and no branch that can go."""
    x = recipe.x[spread(len(recipe.x), 8)]
    pruner = Pruner(graph)
    graph = pruner.without(np.array([number for group in pruner.groups for number in group[1:]]), sample(graph, x))

    def costs(graph: Graph) -> tuple[float, int]:
        return budget.loads(recipe.sketch(graph), "speed").max(), graph.macs

    while (smaller := min(Pruner(graph).without_a_branch(sample(graph, x)), key=costs, default=None)) is not None:
        graph = smaller
    return graph
