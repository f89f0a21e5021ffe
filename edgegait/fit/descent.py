"""The search for a network: prune step by step, try a few precisions at the end, and train the best of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgegait.compress import ptq
from edgegait.compress.calibration import spread
from edgegait.compress.clock import Clock
from edgegait.compress.distillation import Teacher
from edgegait.compress.errors import layer_errors
from edgegait.compress.exam import Exam
from edgegait.compress.student import Student
from edgegait.data.splits import Samples
from edgegait.fit.budget import Budget, Trial
from edgegait.fit.narrowing import STEP, Narrower
from edgegait.fit.recipe import Recipe
from edgegait.fit.record import SensorLoss
from edgegait.fit.sensors import blindfolds
from edgegait.ir import Graph

# Shares of the planned time.
_TEACHER, _STEPS, _FINALIST, _WINNER, _SENSORS = 0.06, 0.12, 0.1, 0.47, 0.05
_FOUR_BIT_SHARES = 1.0, 0.6, 0.0  # Of the bytes that 4-bit weights could save, in the layers that mind least.
_LABEL_SHARE = 0.5
_WORTH_RESCUING = 0.005


class Descent:
    def __init__(self, exam: Exam, train: Samples, recipe: Recipe, budget: Budget, clock: Clock, seed: int) -> None:
        self.exam, self.given, self.budget, self.clock = exam, recipe, budget, clock
        self.seconds = clock.planned_seconds
        self.teacher = Teacher(exam.model, train, _TEACHER * self.seconds, _LABEL_SHARE, seed)
        clock.advance(_TEACHER * self.seconds)
        graph = exam.model.graph
        count = int(np.clip(2e7 / sum(tensor.size for tensor in graph.producer), 16, 512))
        lessons = self.teacher.lessons.x
        self.batch = lessons[spread(len(lessons), count)].astype(np.float32).reshape(-1, *graph.input.shape)
        self.trials: list[Trial] = []

    def run(self) -> Graph:
        """Fill `trials`, and return the float form of the last one."""
        graph = self.exam.model.graph
        while self._load(graph, self.given) > 1 and (smaller := self._narrower(self.given).drop_branch(graph)):
            graph = smaller
        trail = [graph if graph is self.exam.model.graph else self._train(graph, _STEPS / 3)]
        finalists: list[tuple[Trial, Graph, Recipe]] = []
        for recipe in self._recipes(trail[0]):
            if finalists and (self.clock.is_out or not finalists[-1][2].four_bit):
                break
            graph = self._prune(trail, recipe)
            if not finalists or self._load(graph, recipe) < 1.05:  # With more bits, there may be no way to fit.
                recipe = self._relaxed(graph, recipe)
                graph, trial = self._finish(graph, recipe, _FINALIST)
                finalists.append((trial, graph, recipe))
        _, graph, recipe = max(finalists, key=lambda finalist: self.budget.rank(finalist[0]))
        if not self.clock.is_out:
            graph, trial = self._finish(graph, recipe, _WINNER)
            self._rescue(graph, recipe, trial)
        return graph

    def sensor_losses(self, graph: Graph) -> tuple[SensorLoss, ...]:
        """Each after the same brief training, against a model that had that training with all its inputs."""
        folds = list(blindfolds(self.exam.model, self.batch))
        if not folds or self.clock.is_out:
            return ()
        graphs = [graph, *(fold.on_graph(graph) for fold in folds)]
        whole, *scores = (self.exam.grade(self._train(graph, _SENSORS / len(graphs))).score for graph in graphs)
        return tuple(SensorLoss(name=fold.name, loss=whole - score) for fold, score in zip(folds, scores, strict=True))

    def _narrower(self, recipe: Recipe) -> Narrower:
        return Narrower(self.batch, self.teacher.head, recipe, self.budget)

    def _load(self, graph: Graph, recipe: Recipe) -> float:
        return self._narrower(recipe).loads(graph).max()

    def _record(self, deployed: Graph, graph: Graph, recipe: Recipe, *, measured: bool = False) -> Trial:
        model, changes = self.exam.model, recipe.changes(self.exam.model.graph, graph, self.given)
        score, fidelity = self.exam.grade(deployed)
        trial = self.budget.trial(replace(model, graph=deployed), score, changes, measured=measured)
        self.trials.append(replace(trial, fidelity=fidelity))
        return self.trials[-1]

    def _train(self, graph: Graph, share: float) -> Graph:
        return self.teacher.teach(Student(graph, self.given.ranges(graph)), share * self.seconds, self.clock)

    def _prune(self, trail: list[Graph], recipe: Recipe) -> Graph:
        """Go on along the trail of ever smaller graphs, training after each step, until one fits this recipe."""
        narrower = self._narrower(recipe)
        while len(trail) > 1 and narrower.loads(trail[-1]).max() <= 1:
            trail.pop()
        steps = max(4, np.log(self._load(trail[0], self.given)) / -np.log(STEP))
        while (goal := STEP * narrower.loads(trail[-1]).max()) > 0.9:
            graph = narrower.narrow(trail[-1], max(goal, 1.08))
            if graph is trail[-1]:
                break
            trail.append(graph := self._train(graph, _STEPS / steps))
            if not self.clock.is_out:
                self._record(self.given.deploy(graph), graph, self.given)
        return self._settle(trail[-1], recipe)

    def _settle(self, wide: Graph, recipe: Recipe) -> Graph:
        """The last step, which only linking can judge: each measurement corrects the aim of the next try."""
        narrower, fitting, misses = self._narrower(recipe), {}, 0
        for attempt in range(7):
            graph = narrower.reach(wide, goal := 1 - 0.01 * (2**misses - 1))
            is_smallest = narrower.loads(graph).max() > goal
            load = self.budget.measure(replace(self.exam.model, graph=recipe.deploy(graph))).load(self.budget.limits)
            if load <= 1:
                fitting[load] = graph
            misses += load > 1
            is_good_enough = graph is wide or load > 0.96 or attempt >= 2 or self.clock.is_out
            if is_smallest or (fitting and is_good_enough):
                break
        return fitting[max(fitting)] if fitting else graph

    def _recipes(self, graph: Graph) -> Iterator[Recipe]:
        """With more, then fewer, then no layers in 4 bits. Those help only where flash is short."""
        flash_bytes = self.budget.estimate(self.given.sketch(graph)).flash_bytes
        self.savings = self._four_bit_savings(graph) if flash_bytes > self.budget.limits.flash_bytes else {}
        names, saved = list(self.savings), np.cumsum([0, *self.savings.values()])
        for count in dict.fromkeys(np.abs(saved - share * saved[-1]).argmin() for share in _FOUR_BIT_SHARES):
            yield replace(self.given, four_bit=frozenset(names[:count]))

    def _four_bit_savings(self, graph: Graph) -> dict[str, int]:
        """The flash that 4-bit weights save in each layer, starting with the layer that loses least for each byte."""
        ranges, exam = self.given.ranges(graph), Exam(replace(self.exam.model, graph=graph), Samples(self.batch))
        plain = self.given.deploy(graph, ranges)
        flash_bytes, fidelity = self.budget.estimate(plain, "speed").flash_bytes, exam.grade(plain).fidelity
        found = []
        for name in self.given.packable(graph):
            packed = replace(self.given, four_bit=frozenset([name])).deploy(graph, ranges)
            if (saved := flash_bytes - self.budget.estimate(packed, "speed").flash_bytes) > 0:
                found.append(((fidelity - exam.grade(packed).fidelity) / saved, name, saved))
        return {name: saved for _, name, saved in sorted(found)}

    def _relaxed(self, graph: Graph, recipe: Recipe) -> Recipe:
        """Give layers their 8 bits back, the most sensitive first, wherever there is room."""
        for name in reversed(self.savings):
            finer = replace(recipe, four_bit=recipe.four_bit - {name})
            if name in recipe.four_bit and self._load(graph, finer) <= 0.97:
                recipe = finer
        return recipe

    def _finish(self, graph: Graph, recipe: Recipe, share: float) -> tuple[Graph, Trial]:
        """Train in float and then with rounding, and measure. If new weights made the code grow, prune a little."""
        rounding = 0.5 if recipe.four_bit else 0.2
        for attempt in range(3):
            if attempt:
                graph, share = self._settle(self._narrower(recipe).reach(graph, 0.99), recipe), share / 2
            if graph is not self.exam.model.graph:
                graph = self._train(graph, share * (1 - rounding))
            trial = self._record(self._round(graph, recipe, share * rounding), graph, recipe, measured=True)
            if trial.candidate.fits:
                break
        return graph, trial

    def _round(self, graph: Graph, recipe: Recipe, share: float) -> Graph:
        if not recipe.quantized:
            return graph
        floats = recipe.floats(graph)
        graph, ranges = ptq.prepare(graph, recipe.ranges(graph), floats)
        rounded = ptq.lower(graph, ranges, floats, recipe.four_bit)
        trained = self.teacher.teach(Student(graph, ranges, rounded, recipe.four_bit), share * self.seconds, self.clock)
        return max(rounded, trained, key=self.exam.grade)

    def _rescue(self, graph: Graph, recipe: Recipe, trial: Trial) -> None:
        """If int8 itself costs accuracy, try the layers that cost most in float."""
        if not recipe.quantized or self.exam.grade(graph).score - trial.candidate.score < _WORTH_RESCUING:
            return
        ranges = recipe.ranges(graph)
        names = {node.name for node in graph.nodes}
        errors = layer_errors(graph, recipe.deploy(graph, ranges), self.batch, ranges)
        # Two, since an activation stays float only if its writer and its reader both do.
        for worst in sorted((e for e in errors if e.layer in names), key=lambda e: e.cost, reverse=True)[:2]:
            recipe = replace(recipe, keep_float=recipe.keep_float | {worst.layer})
            if self._load(graph, recipe) <= 1:
                self._record(self._round(graph, recipe, _FINALIST / 2), graph, recipe, measured=True)
