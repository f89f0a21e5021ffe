"""What `--features` and `--fit` share for scikit-learn's models: refitted models, and features by worth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from edgegait import passes
from edgegait.backends import c
from edgegait.backends.c.kernel import candidates
from edgegait.compress.calibration import calibrate
from edgegait.compress.classical import packing, ranking
from edgegait.compress.classical.refit import Recipe, Refitter, Rehearsal
from edgegait.data.splits import Splits
from edgegait.features import GaitFeatures, catalogue
from edgegait.frontends import sklearn as frontend
from edgegait.ir import Graph
from edgegait.model import Model


class Workshop(Refitter):
    def __init__(self, model: Model, splits: Splits, seed: int) -> None:
        super().__init__(model, splits, seed)
        self.given = model

    @cached_property
    def baseline(self) -> Rehearsal:
        return self.rehearse(Recipe())

    @property
    def counts(self) -> list[int]:
        """The numbers of features worth trying, short of all: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
        ladder = [1, *(whole << power for power in range(self.width.bit_length()) for whole in (2, 3))]
        return [features for features in ladder if features < self.width]

    def model(self, pipeline: Any, rehearsal: Rehearsal | None = None) -> Model:
        """In float, with the given model's spec. An authenticator's threshold comes from the rehearsal."""
        loaded, changes = frontend.load(pipeline), dict[str, Any](calibration={})
        if rehearsal and self.given.spec.threshold is not None:
            changes["threshold"] = self.threshold(rehearsal)
        spec = self.given.spec.model_copy(update=changes)
        return replace(loaded, graph=passes.optimize(loaded.graph), spec=spec, path=self.given.path)

    def packed(self, model: Model) -> Model:
        ranges = calibrate(model.graph, self.samples.x, self.samples.y) if packing.needs_ranges(model.graph) else {}
        graph, notes = packing.pack(model.graph, ranges)
        return replace(model, graph=graph, notes=(*model.notes, *notes))

    def ranked(self, selector: str = "stable", among: Sequence[int] | None = None) -> Iterator[int]:
        """Columns of the table, best first."""
        columns = np.arange(self.width) if among is None else np.array(among)
        table, y = np.nan_to_num(self.table[:, columns]), self.samples.targets
        if selector == "mi":
            order = ranking.by_mutual_information(table, y, self._seed)
        else:
            order = ranking.by_stability(table, y, lambda at: self._prices(columns[at])[columns])
        return (int(columns[index]) for index in order)

    def graph_of(self, column: int) -> Graph | None:
        """The nodes that compute one feature, unless the caller does."""
        front = self.front((column,))
        is_ours = isinstance(front, GaitFeatures)
        return catalogue.graph(front.rate_hz, front.window_samples, front.names) if is_ours else None

    def _prices(self, chosen: np.ndarray) -> np.ndarray:
        """1 for any feature, and more for the share of cycles and bytes that its own nodes would add.

        The root keeps a dear but telling feature from losing to many that are free and say little.
        """
        needs, shares = self._needs
        return np.sqrt(1 + self.width * (needs & ~needs[chosen].any(0)) @ shares)

    @cached_property
    def _needs(self) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes each feature needs, and each node's share of the whole model's cost."""
        graphs = [self.graph_of(column) for column in range(self.width)]
        own = [{node.name: node for node in graph.nodes[:-2]} if graph else {} for graph in graphs]
        nodes = {name: node for each in own for name, node in each.items()}
        if not nodes:
            return np.zeros((self.width, 0), bool), np.zeros(0)
        kernels = [candidates((node,))[0] for node in nodes.values()]
        costs = np.array([(kernel.cycles, kernel.flash_bytes) for kernel in kernels])
        whole = np.array(c.estimate(self.packed(self.given).graph)[:2])
        return np.array([[name in each for name in nodes] for each in own]), (costs / whole).mean(1)
