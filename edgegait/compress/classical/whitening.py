"""A distance in which what varies within one recording counts for little."""

import numpy as np
from scipy.fft import dct

from edgegait.compress.classical.ranking import RIDGE, about_means, codes, spreads
from edgegait.features.pipelines import Projection


def whitening(table: np.ndarray, shifts: np.ndarray, groups: np.ndarray) -> Projection:
    """The map under which the spread within a group, and that of `shifts`, is alike in all directions.

    It keeps the mean squared distance between samples, so a kernel's width keeps its meaning.
    """
    spread, numbers = spreads(table), codes(groups)
    standard, evenly = table / spread, np.full(len(table), 1 / len(table))
    nuisance = np.concatenate([about_means(standard, numbers, evenly), shifts / spread * np.sqrt(evenly)[:, None]])
    variances, axes = np.linalg.eigh(nuisance.T @ nuisance)
    weights = (axes / np.sqrt(variances + RIDGE)) @ axes.T / spread
    # A rotation changes no distance. This one spreads an outlying feature over all outputs, so 8 bits can hold them.
    weights = dct(weights, type=4, axis=0, norm="ortho")
    gain = np.sqrt(table.var(0).sum() / ((table @ weights.T).var(0).sum() or 1))
    return Projection(table.mean(0), (gain * weights).astype(np.float32))
