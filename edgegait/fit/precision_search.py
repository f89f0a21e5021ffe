"""`--precision auto`: from int8, take the repair that buys most for its price, until the model is whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from edgegait.backends import c
from edgegait.backends.c.goals import Needs
from edgegait.backends.c.tally import tally
from edgegait.compress import errors, ptq, weights
from edgegait.compress.calibration import calibrate_model, loudest
from edgegait.compress.precision import INT8, value_bytes
from edgegait.data.splits import Splits, spread
from edgegait.evaluation.damage import Allowance, Harm
from edgegait.evaluation.scoring import Outcome
from edgegait.evaluation.validation import Validation
from edgegait.fit.record import Repair
from edgegait.ir import Graph, Node
from edgegait.model import Model
from edgegait.ops.recurrent import Lstm, Recurrent
from edgegait.spec import Calibration, Precision

# Shares of the allowance. Validation data is only a sample, so repairs start and end well within it.
START, _AIM = 0.7, 0.5
STANDARD_ERRORS = 1  # By which a loss must pass the start.
_MACS, _FEWEST_SAMPLES, _MOST_SAMPLES = 1.5e9, 256, 2000
_LEAST_FREE_GAIN = 0.1  # Of the squared error.
_MOST_GAIN_AT_ONCE = 0.9  # A ruinous error hides the others, so they are measured again without it.
_FLASH_WEIGHT = 0.5  # One per cent of flash is worth this many per cent of cycles.
_LEAST_PRICE = 1e-3
_MOST_ROUNDS = 16


@dataclass(frozen=True)
class Version:
    """A quantized graph, and how it came about."""

    graph: Graph
    precision: Precision
    rounding_samples: np.ndarray | None  # Those that its weights were rounded to suit.
    repairs: tuple[Repair, ...] = ()


def validation_for(model: Model, splits: Splits, seed: int) -> Validation:
    """Rounding harms seen and unseen samples alike, so a small validation set borrows some, the rarest among them."""
    count, train = int(np.clip(_MACS / max(model.graph.macs, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)), splits.train
    samples = splits.validation
    if not model.signature.domain.has_variations:
        steps = train.x.shape[1] if model.graph.has_state else 1
        wanted = max(count // 2 // steps - len(samples), 1)
        borrowed = np.union1d(spread(len(train), wanted, train.classes), loudest(train.x)[-wanted:])
        samples = samples[spread(len(samples), count // 2, samples.classes)] + train[borrowed]
    return Validation.on(model, samples, seed, count)


class PrecisionSearch:
    """It never reads the test samples."""

    def __init__(self, validation: Validation, calibration: Calibration, allowance: Allowance) -> None:
        self.validation, self.ranges, self.allowance = validation, calibration.ranges, allowance
        self.graph = validation.model.graph
        self._outcomes: dict[Graph, list[Outcome]] = {}
        self._estimates: dict[Graph, Needs] = {}

    def version(self, precision: Precision, rounding_samples: np.ndarray | None) -> Version:
        return Version(ptq.quantize(self.graph, self.ranges, precision, rounding_samples), precision, rounding_samples)

    def is_damaged(self, graph: Graph) -> bool:
        return self._harm(graph, STANDARD_ERRORS).share > START

    def repaired(
        self, start: Version, rounding_samples: np.ndarray | None, may_raise: bool, fits: Callable[[Graph], bool]
    ) -> Version:
        """No repair takes a model past its limits, and none raises precision in one that is already past them."""
        best, fits = start, cache(fits)
        if not self.is_damaged(best.graph):
            return best
        for _ in range(_MOST_ROUNDS):
            better = self._with_free_repair(best, rounding_samples)
            if not better and may_raise and fits(best.graph):
                better = self._raised(best)
            if not better or (fits(best.graph) and not fits(better.graph)):
                break
            best = better
            if self._harm(best.graph, 0).share <= _AIM:
                break
        return best

    def _found(self, graph: Graph) -> list[Outcome]:
        if graph not in self._outcomes:
            self._outcomes[graph] = self.validation.outcomes(graph)
        return self._outcomes[graph]

    def _harm(self, graph: Graph, standard_errors: float) -> Harm:
        return self.validation.worst_harm(self._found(graph), self.allowance, standard_errors)

    def _error(self, outputs: np.ndarray, exact: np.ndarray) -> float:
        """Smoother than a harm, which moves a sample at a time."""
        outputs, exact = (each.reshape(-1, self.graph.output_size) for each in (outputs, exact))
        scorers = self.validation.scorers
        return sum(
            Validation.unexplained(each, outputs[:, each.port.span], exact[:, each.port.span]) for each in scorers
        )

    def _error_of(self, graph: Graph) -> float:
        versions = (self._found(graph), [scorer.source for scorer in self.validation.scorers])
        return self._error(*(np.concatenate([each.scores for each in found], axis=1) for found in versions))

    def _after(self, before: Version, after: Version, action: str) -> Version:
        for graph in (version.graph for version in (before, after) if version.graph not in self._estimates):
            self._estimates[graph] = c.quick_estimate(graph)
        cycles, flash_bytes, _ = np.subtract(self._estimates[after.graph], self._estimates[before.graph]).tolist()
        cause = self._harm(before.graph, 0).description
        repair = Repair(action=action, cause=cause, cycles=cycles, flash_bytes=flash_bytes)
        return replace(after, repairs=(*before.repairs, repair))

    def _with_free_repair(self, best: Version, rounding_samples: np.ndarray | None) -> Version | None:
        tried = list(self._free_repairs(best, rounding_samples))
        action, version = min(tried, key=lambda each: self._error_of(each[1].graph), default=("", best))
        helps = self._error_of(version.graph) < (1 - _LEAST_FREE_GAIN) * self._error_of(best.graph)
        return self._after(best, version, action) if helps else None

    def _free_repairs(self, best: Version, rounding_samples: np.ndarray | None) -> Iterator[tuple[str, Version]]:
        if best.rounding_samples is None and rounding_samples is not None:
            yield "Weights rounded so that their errors cancel", self.version(best.precision, rounding_samples)
        actions = {
            "scales_outputs": "A scale and an offset for each output value",
            "scales_inputs": "A scale and an offset for each channel, wherever floats become integers",
        }
        cells = (weights.cell_exponent(node, self.ranges) for node in self.graph.nodes if isinstance(node.op, Lstm))
        if max(cells, default=-99) > weights.LITERT_CELL_EXPONENT:
            actions["wide_cells"] = "A wider range for the LSTM's cell"
        for field, action in actions.items():
            if not getattr(best.precision, field):
                yield action, self.version(best.precision.model_copy(update={field: True}), best.rounding_samples)

    @cached_property
    def _few_samples(self) -> np.ndarray:
        return errors.affordable(self.graph, self.validation.samples.x)

    def _raised(self, best: Version) -> Version | None:
        """Errors add up nearly independently, so each source is measured alone, and enough of them are removed."""
        prepared, _ = ptq.prepare(self.graph, self.ranges, best.precision)
        sources = [
            each for each in errors.roundings(prepared, best.graph, self._few_samples, self._error) if each.error
        ]
        share_to_keep = max((_AIM / self._harm(best.graph, 0).share) ** 2, 1 - _MOST_GAIN_AT_ONCE)
        goal = share_to_keep * sum(source.error for source in sources)
        before = value_bytes(prepared, best.precision)
        base = tally(prepared, before)

        @cache
        def outlook(precision: Precision) -> tuple[float, float]:
            """The error that is left, and the price."""
            after = value_bytes(prepared, precision)
            flash, _, cycles = tally(prepared, after) / base
            left = sum(source.error for source in sources if not _is_removed(source, before, after))
            return left, cycles + _FLASH_WEIGHT * flash

        def gain(start: Precision, end: Precision) -> float:
            (error, paid), (left, price) = outlook(start), outlook(end)
            return (error - left) / max(price - paid, _LEAST_PRICE)

        def cheapest(kinds: tuple[str, ...]) -> Precision:
            precision = best.precision
            while outlook(precision)[0] > goal:
                options = [_with(precision, kind, source.layers) for source in sources for kind in kinds]
                if not (options := [option for option in options if option != precision]):
                    break
                precision = max(options, key=partial(gain, precision))
            return precision

        # Cheap steps into int16 may add up to more than one into float.
        precision = min(cheapest(("int16", "floats")), cheapest(("floats",)), key=lambda each: outlook(each)[1])
        after, actions = value_bytes(prepared, precision), []
        for size, action in (2, "int16 activations"), (4, "float arithmetic"):
            asked = (node for node in prepared.nodes if node.output.name in precision.floats | precision.int16)
            if names := dict.fromkeys(node.name for node in asked if before[node] < after[node] == size):
                actions.append(f"{action} in {', '.join(names)}")
        if not actions:
            return None
        return self._after(best, self.version(precision, best.rounding_samples), f"Raised to {'; '.join(actions)}")


def _with(precision: Precision, kind: str, layers: frozenset[Node]) -> Precision:
    return precision.model_copy(update={kind: getattr(precision, kind) | {node.output.name for node in layers}})


def _is_removed(source: errors.Rounding, before: dict[Node, int], after: dict[Node, int]) -> bool:
    """Weights are int8 beside int16 too. A recurrent layer's error may be either, so int16 is worth a try."""
    narrowest = min((before[node] for node in source.layers), default=1)
    if source.of_weights and not any(isinstance(node.op, Recurrent) for node in source.layers):
        narrowest = 2
    return all(after[node] > narrowest for node in source.layers)


def calibrated(model: Model, splits: Splits, start: Precision = INT8) -> Model:
    """For a trained file: with all that PTQ needs, so that it gives the same bytes with or without the recordings."""
    calibration = Calibration(ranges=calibrate_model(model, splits.train))
    search = PrecisionSearch(validation_for(model, splits, 0), calibration, Allowance())
    best = search.repaired(search.version(start, None), None, True, lambda graph: True)
    return replace(model, calibration=calibration.model_copy(update={"precision": best.precision}))
