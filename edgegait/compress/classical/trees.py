"""Packing a forest: thresholds become levels of a few bits, and leaves become 8- or 16-bit integers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgegait.ops.svm_knn import Levels
from edgegait.ops.trees import Forest, Trees

_MANY_TREES = 16  # Their rounding errors average out, so coarser probabilities serve, and more leaves are shared.
# By the mean of each leaf's highest probability. Mixed leaves give close sums, which rounding can reorder.
_STEPS_BY_PURITY = (0.85, 31), (0.75, 63), (0.65, 127), (0.4, 255)
_SPLITS_PER_FEATURE = 16  # With fewer, the thresholds say too little about the data to choose a coarse grid by.
_FLAG_BITS = 2
_MOST_CROWDING = 6e-4  # At this, about one answer in 200 changes, for a forest whose votes are often close.
_TAIL = 0.004  # Of a feature's thresholds, at each end: outliers that would coarsen the grid, and are clipped to it.
_FARTHEST = 1e37  # A split that only asks whether a value is missing has its threshold beyond this.
_PROBES, _GAPS_IN_A_SPAN = 1024, 4
_MOST_ERROR = 0.01  # Of the standard deviation of a sum. A third of what counts as damage, since probes are not data.
_MOST_ERROR_IN_BYTES = 0.005  # For 8-bit leaves. Of normally distributed sums, about one in 600 then changes its sign.


class Grid(NamedTuple):
    """A Levels node, and the level of each threshold."""

    op: Levels
    origin: np.ndarray
    gain: np.ndarray
    thresholds: np.ndarray


class Packed(NamedTuple):
    op: Forest
    trees: Trees
    grid: Grid | None = None  # Without one, the thresholds stay exact.
    columns: np.ndarray | None = None  # The feature that each of the grid's columns reads.
    leaf_bits: int = 0  # Where that is less than their type's.

    def run(self, x: np.ndarray) -> np.ndarray:
        if grid := self.grid:
            x = grid.op.forward(x[:, self.columns], grid.origin, grid.gain)
        return self.op.forward(x, *self.trees)


@np.errstate(over="ignore", under="ignore")
def pack(op: Forest, trees: Trees, features: int, least_bits: int = 8) -> Packed:
    """As far as a trial on the forest's own thresholds shows that its answers stay."""
    packed_op, packed = pack_leaves(op, trees)
    if not len(trees.features):
        return Packed(packed_op, packed)
    holds_values = packed.leaves.dtype == np.int16 and not _holds_probabilities(trees)
    columns, signs, turned = _turned_for_nan(packed) if op.learned_missing else (np.arange(features), 1, packed)
    leaves_only = Packed(packed_op, packed)

    def on(grid: Grid) -> Packed:
        grid = grid._replace(origin=grid.origin * np.float32(signs), gain=grid.gain * np.float32(signs))
        return Packed(packed_op, turned._replace(thresholds=grid.thresholds), grid, columns)

    if not holds_values and len(trees.features) >= _SPLITS_PER_FEATURE * len(columns):
        grid = choose_grid(op, turned, len(columns), least_bits)
        return on(grid) if grid else leaves_only
    if not holds_values and (len(trees.roots) < _MANY_TREES or len(trees.roots) * trees.mean_depth < len(columns)):
        return leaves_only  # Among so few comparisons, levels save little, and one that changes can turn the vote.
    finest, x = on(_finest_grid(op, turned, len(columns), signs)), _probes(op, trees, features)
    if not holds_values:
        return finest if _is_near(finest.run(x), leaves_only.run(x), _MOST_ERROR) else leaves_only
    exact = op.forward(x, *trees)
    keeps_cuts = not op.cuts_at_quantiles or _agree_on_cuts(finest, leaves_only, trees, features)
    choices = (finest, leaves_only) if keeps_cuts else (leaves_only,)
    chosen = next((each for each in choices if _is_near(each.run(x), exact, _MOST_ERROR)), None)
    if chosen is not finest or least_bits > 8 or packed.leaves.shape[1] > 1:
        return chosen or Packed(op, trees)
    smaller = finest._replace(trees=_in_bytes(finest.trees), leaf_bits=8)
    return smaller if _is_near(smaller.run(x), finest.run(x), _MOST_ERROR_IN_BYTES) else finest


def _in_bytes(trees: Trees) -> Trees:
    """Each tree's leaves on 256 even steps of its own, so that a kernel can store them in 8 bits."""
    references = np.append(trees.roots, trees.children)
    owners, values = trees.owners[references < 0], trees.leaves[~references[references < 0], 0].astype(int)
    least, most = np.full(len(trees.roots), values.max()), np.full(len(trees.roots), values.min())
    np.minimum.at(least, owners, values)
    np.maximum.at(most, owners, values)
    steps = np.maximum(-(-(most - least) // 255), 1)[owners]
    rounded = least[owners] + steps * np.rint((values - least[owners]) / steps).astype(int)
    leaves, numbers = np.unique(np.where(rounded > 32767, rounded - steps, rounded), return_inverse=True)
    references[references < 0] = ~numbers
    roots, children = np.split(references, [len(trees.roots)])
    return trees._replace(leaves=leaves.astype(np.int16)[:, None], roots=roots, children=children.reshape(-1, 2))


def _turned_for_nan(trees: Trees) -> tuple[np.ndarray, np.ndarray, Trees]:
    """NaN takes the lowest level. So a split that sends it second reads minus its feature, and swaps its children.

    Returns each column's feature and sign, and the trees that read those columns.
    """
    is_turned, thresholds = trees.missing > 0, trees.thresholds.clip(-_FARTHEST, _FARTHEST)
    keys = np.stack([trees.features, is_turned, abs(thresholds) >= np.float32(_FARTHEST)], 1)
    columns, places = np.unique(keys, axis=0, return_inverse=True)
    turned = trees._replace(
        features=places.astype(np.int32),
        thresholds=np.where(is_turned, np.nextafter(-thresholds, -np.inf), thresholds),
        missing=np.zeros_like(trees.missing),
        children=np.where(is_turned[:, None], trees.children[:, ::-1], trees.children),
    )
    return columns[:, 0], 1 - 2 * columns[:, 1], turned


def _finest_grid(op: Forest, trees: Trees, features: int, signs: np.ndarray | int) -> Grid:
    """16 bits. Histogram boosting cuts at the values of samples, so a value right at a cut must stay on its side."""
    grid, at = _grid(trees, features, 16), trees.features
    is_turned = np.broadcast_to(signs, features)[at] < 0
    values = np.where(is_turned == op.cuts_at_samples, trees.thresholds, np.nextafter(trees.thresholds, np.inf))
    if not op.cuts_at_samples and not op.cuts_at_quantiles:  # A midpoint, unless the file hides how it was fitted.
        round_values, units = _round_values(
            trees.thresholds.astype(float).clip(-_FARTHEST, _FARTHEST), 1 / grid.gain[at]
        )
        values = np.where(abs(round_values - trees.thresholds) < units / 200, round_values, values)
    return grid._replace(thresholds=_keeping_sides(grid, trees, values))


def _agree_on_cuts(first: Packed, second: Packed, trees: Trees, features: int) -> bool:
    """On samples whose every value is a threshold. They do not where two thresholds have one level."""
    random, x = np.random.default_rng(0), np.zeros((_PROBES, features), np.float32)
    for feature in np.unique(trees.features):
        x[:, feature] = random.choice(np.unique(trees.thresholds[trees.features == feature]), _PROBES)
    return np.array_equal(first.run(x), second.run(x))


def _probes(op: Forest, trees: Trees, features: int) -> np.ndarray:
    """Samples spread as each feature's thresholds are. Some are zero, or lie on a cut, as real ones often do."""
    random, x = np.random.default_rng(0), np.zeros((_PROBES, features), np.float32)
    for feature in range(features):
        own = np.unique(trees.thresholds[(trees.features == feature) & (abs(trees.thresholds) < _FARTHEST)])
        if own.size:
            margin = np.ptp(own.astype(float)) / len(own) or abs(float(own[0])) or 1
            # Many trees cut at nearly the same place, so the gaps that samples are drawn in span several thresholds.
            knots = np.pad(own.astype(float), _GAPS_IN_A_SPAN, constant_values=(own[0] - margin, own[-1] + margin))
            starts = random.integers(len(knots) - _GAPS_IN_A_SPAN, size=_PROBES)
            between = random.uniform(knots[starts], knots[starts + _GAPS_IN_A_SPAN])
            on_cuts = np.nextafter(random.choice(own, _PROBES), np.inf) if op.cuts_at_samples else between
            kinds = random.random(_PROBES)
            x[:, feature] = np.select([kinds < 0.1, kinds < 0.4], [0, on_cuts], between)
    return x


def _is_near(found: np.ndarray, exact: np.ndarray, most_error: float) -> bool:
    errors = np.sqrt(np.square(found - exact, dtype=float).mean(0))
    # A few huge leaves must not excuse errors among all the ordinary ones.
    usual = 3 * np.median(abs(exact - np.median(exact, 0)), 0)  # Two standard deviations, were the sums normal.
    spreads = np.minimum(exact.std(0, dtype=float), np.where(usual > 0, usual, np.inf))
    return bool((errors <= most_error * np.where(spreads > 0, spreads, abs(exact).max(0) * 1e-2)).all())


def _holds_probabilities(trees: Trees) -> bool:
    return bool(trees.leaves.min() >= 0 and np.allclose(trees.leaves.sum(1), 1))


def pack_leaves(op: Forest, trees: Trees) -> tuple[Forest, Trees]:
    leaves, bias = trees.leaves, trees.bias
    if leaves.dtype.kind != "f":
        return op, trees
    if steps := _probability_steps(trees):
        step, dtype = 1 / steps, "uint8"
    else:
        middle = (leaves.min(0) + leaves.max(0)) / 2
        turns = bias.size // leaves.shape[1]
        leaves, bias = leaves - middle, bias + np.tile(middle, turns) * (op.scale * len(trees.roots) / turns)
        step, dtype = float(abs(leaves).max()) / 32767 or 1.0, "int16"
    distinct, numbers = np.unique(np.rint(leaves / step).astype(dtype), axis=0, return_inverse=True)

    def renumber(references: np.ndarray) -> np.ndarray:
        return np.where(references < 0, ~numbers[np.maximum(~references, 0)], references).astype(np.int32)

    packed = trees._replace(leaves=distinct, bias=bias, children=renumber(trees.children), roots=renumber(trees.roots))
    return replace(op, scale=op.scale * step), packed


def _probability_steps(trees: Trees) -> int | None:
    """Into how many parts a leaf's probabilities are rounded. None if they need 16 bits, or are not probabilities."""
    if not _holds_probabilities(trees):
        return None
    references = np.append(trees.children, trees.roots)
    purity = trees.leaves.max(1)[~references[references < 0]].mean()
    steps = next((steps for least, steps in _STEPS_BY_PURITY if purity >= least), None)
    return steps and (steps if len(trees.roots) >= _MANY_TREES else 255)


def choose_grid(op: Forest, trees: Trees, features: int, least_bits: int = 8) -> Grid | None:
    """The coarsest grid that hardly changes any path, or None if the thresholds must stay as they are."""
    # A split is stored in whole bytes, with two flags, a feature and a leaf. The bits that they leave cost nothing.
    feature_bits = max(1, (features - 1).bit_length())
    spare = -(_FLAG_BITS + feature_bits + _leaf_bits(trees)) % 8
    # Thresholds that were drawn at random say less about where samples lie, and understate the crowding by half.
    most_crowding = _MOST_CROWDING / (1 + op.random_thresholds)
    for bits in (max(8 + spare, least_bits), 16):
        grid = _grid(trees, features, bits)
        if crowding(trees, grid) <= most_crowding:
            return grid
    return None


def _leaf_bits(trees: Trees) -> int:
    """About what a split needs to name a leaf: by its value, its first entry in a sparse table, or its row."""
    if trees.has_scattered_values:
        return 16
    entries = int(np.count_nonzero(trees.leaves))
    is_sparse = 0 < 1.5 * entries < trees.leaves.size
    return (entries if is_sparse else len(trees.leaves)).bit_length()


def _grid(trees: Trees, features: int, bits: int) -> Grid:
    thresholds, at, op = trees.thresholds.astype(float).clip(-_FARTHEST, _FARTHEST), trees.features, Levels(bits)
    tails = (_TAIL, 1 - _TAIL) if bits < 16 else (0, 1)
    low, high = np.transpose([np.quantile(thresholds[at == f], tails, method="nearest") for f in range(features)])
    step = np.maximum((high - low) / (2**bits - 3), np.maximum(abs(low), abs(high)) * 2.0**-21 + 1e-30)
    origin, gain = (low - step).astype(np.float32), (1 / step).astype(np.float32)
    levels = np.floor((thresholds - origin[at]) * gain[at]) + op.lowest
    grid = Grid(op, origin, gain, levels.clip(op.lowest, ~op.lowest - 1).astype(np.int16))

    # Counts and rounded readings can lie right at a threshold. Such a value must stay on its side.
    round_values, _ = _round_values(thresholds, step[at])
    is_round = abs(round_values - thresholds) < 1e-6 * (high - low + abs(high))[at]
    return grid._replace(thresholds=np.where(is_round, _keeping_sides(grid, trees, round_values), grid.thresholds))


def _round_values(thresholds: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest numbers of four digits, and the unit of their last."""
    units = 10.0 ** (np.floor(np.log10(abs(thresholds) + steps)) - 3)
    return (np.rint(thresholds / units) * units).astype(np.float32), units


def _keeping_sides(grid: Grid, trees: Trees, values: np.ndarray) -> np.ndarray:
    """For each split, the level that sends its one of `values` the way that its threshold does."""
    op, at = grid.op, trees.features
    levels = op.forward(values, grid.origin[at], grid.gain[at]) - (values > trees.thresholds)
    return levels.clip(op.lowest, ~op.lowest - 1).astype(np.int16)


def crowding(trees: Trees, grid: Grid) -> float:
    """The share of samples that a split now sends the other way. The thresholds stand in for samples."""
    crossed = 0.0
    for feature in range(len(grid.gain)):
        own = trees.features == feature
        thresholds, gain = trees.thresholds[own], grid.gain[feature]
        edges = grid.origin[feature] + (grid.thresholds[own] + 0.5 - grid.op.lowest) / float(gain)
        samples, margin = np.sort(thresholds), abs(thresholds) * 1e-5
        above = samples.searchsorted(edges) - samples.searchsorted(thresholds + margin, "right")
        below = samples.searchsorted(thresholds - margin) - samples.searchsorted(edges)
        crossed += (above.clip(0) + below.clip(0)).mean()
    return crossed / len(trees.features)
