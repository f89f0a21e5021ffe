"""Putting features in order of worth."""

from collections.abc import Callable, Iterator

import numpy as np

Price = Callable[[list[int]], np.ndarray]  # Given the features chosen so far, what each would add to the cost.

# Of a feature's variance, added as noise. Without it, the small difference between near copies, such as a deviation
# and its square, looks informative, though no distance or tree could use it.
RIDGE = 0.1
_TARGET_BANDS = 8
_MOST_CORRELATION = 0.9


def by_stability(table: np.ndarray, y: np.ndarray, price: Price, shifts: np.ndarray | None = None) -> Iterator[int]:
    """Each next feature is the one that tells most about the class, given those before it, for its price.

    With Gaussian classes, that information is half the log of the feature's unexplained variance over all samples,
    less its mean within a class. So a feature that others predict gains nothing, and nor does one that moves between
    a person's sessions, which widens the class. `shifts` are changes to the features that leave the class the same, and
    widen every class too.
    """
    classes = codes(y if y.dtype.kind != "f" else _bands(y))
    # Classes weigh alike, so that an authenticator's owner counts as much as all impostors.
    weights = 1 / np.bincount(classes)[classes]
    spread = spreads(table)
    standard = table / spread
    noise = standard[:0] if shifts is None else shifts / spread / np.sqrt(len(shifts))
    overall = about_means(standard, 0 * classes, weights) / np.sqrt(classes.max() + 1)
    within = about_means(standard, classes, weights)
    parts = [noise, overall, *(within[classes == number] for number in range(classes.max() + 1))]

    def covariances(products: list[np.ndarray]) -> np.ndarray:
        """The more classes, the less is known of each, and the more it is drawn to the mean of all."""
        own = np.array(products[2:])
        return products[0] + np.array([products[1], *(own.mean(0) + (own - own.mean(0)) / len(own))])

    # A Cholesky factor of each covariance, grown by one pivot for each choice.
    unexplained = covariances([(part * part).sum(0) for part in parts]) + RIDGE
    factors: list[np.ndarray] = []
    chosen: list[int] = []
    for _ in range(table.shape[1]):
        logs = np.log(np.maximum(unexplained, RIDGE))
        worth = (logs[0] - logs[1:].mean(0)) / price(chosen)
        worth[chosen] = -np.inf
        chosen.append(best := int(worth.argmax()))
        yield best
        column = covariances([part[:, best] @ part for part in parts]) - sum(f * f[:, best, None] for f in factors)
        factors.append(column / np.sqrt(np.maximum(unexplained[:, best, None], RIDGE)))
        unexplained -= factors[-1] ** 2


def by_mutual_information(table: np.ndarray, y: np.ndarray, seed: int) -> Iterator[int]:
    """Drop each feature that correlates strongly with an earlier one, then order by mutual information with `y`."""
    from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

    with np.errstate(all="ignore"):
        alike = abs(np.atleast_2d(np.corrcoef(table, rowvar=False))) > _MOST_CORRELATION
    kept = np.flatnonzero(~np.triu(alike, 1).any(0))
    measure = mutual_info_regression if y.dtype.kind == "f" else mutual_info_classif
    information = measure(table[:, kept], y.reshape(len(y), -1)[:, 0], random_state=seed)
    yield from kept[np.argsort(-information, kind="stable")].tolist()


def spreads(table: np.ndarray) -> np.ndarray:
    """What standardises each column. A constant one is left as it is."""
    deviations = table.std(0, dtype=float)
    return np.where(deviations > 0, deviations, 1)


def codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _bands(y: np.ndarray) -> np.ndarray:
    """Classes for a regression: equal parts of its first target's distribution."""
    target = y.reshape(len(y), -1)[:, 0]
    return np.quantile(target, np.arange(1, _TARGET_BANDS) / _TARGET_BANDS).searchsorted(target)


def about_means(table: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows less their group's mean, scaled so that products of columns sum to weighted covariances."""
    sums = np.zeros((groups.max() + 1, table.shape[1]))
    np.add.at(sums, groups, table * weights[:, None])
    return (table - (sums / np.bincount(groups, weights)[:, None])[groups]) * np.sqrt(weights)[:, None]
