import numpy as np
import pytest
from scipy import signal, stats
from sklearn.base import clone
from sklearn.metrics import mutual_info_score

from edgegait.errors import InputError
from edgegait.features import GaitFeatures


def by_the_book(window, rate_hz):
    """Every feature of one window, by name, from SciPy, NumPy and scikit-learn in float64."""
    signals, found = {}, {}
    for sensor, axes in zip(("acc", "gyro"), np.split(window.astype(float).T, 2), strict=True):
        signals |= {f"{sensor}_{name}": x for name, x in zip("xyz", axes, strict=True)}
        signals[f"{sensor}_magnitude"] = np.linalg.norm(axes, axis=0)
    for name, x in signals.items():
        frequencies, density = signal.periodogram(x, rate_hz)
        statistics = {
            "mean": x.mean(),
            "std": x.std(),
            "range": np.ptp(x),
            "energy": x @ x,
            "spectral_entropy": stats.entropy(density),
            "bandpower": density.sum() * frequencies[1],
            "median_frequency": np.quantile(frequencies, 0.5, weights=density, method="inverted_cdf"),
            "iqr": stats.iqr(x),
        } | {f"histogram_{index}": count for index, count in enumerate(np.histogram(x, 16)[0])}
        found |= {f"{name}.{statistic}": value for statistic, value in statistics.items()}
    for a in signals:
        for b in signals:
            found[f"{a}.{b}.correlation"] = stats.pearsonr(signals[a], signals[b]).statistic
            table = np.histogram2d(signals[a], signals[b], 8)[0].astype(int)
            found[f"{a}.{b}.mutual_information"] = mutual_info_score(None, None, contingency=table)
    return found


@pytest.mark.parametrize(("rate_hz", "samples"), [(50, 100), (119, 238), (30, 61), (10, 7)])
def test_all_210_match_their_textbook_definitions(rate_hz, samples):
    walk = np.random.default_rng(samples).normal(size=(3, samples, 6)).cumsum(1)
    windows = (walk * [0.1, 0.1, 0.1, 30, 30, 30] + [0, 1, 0, 0, 0, 0]).astype(np.float32)
    transformer = GaitFeatures(rate_hz, samples)
    names = transformer.get_feature_names_out()
    assert len(set(names)) == 210
    for window, features in zip(windows, transformer.fit_transform(windows), strict=True):
        expected = by_the_book(window, rate_hz)
        np.testing.assert_allclose(features, [expected[name] for name in names], rtol=1e-4, atol=1e-5)


def test_keep_gives_those_features_in_that_order():
    windows = np.random.default_rng(0).normal(size=(4, 50, 6))
    everything, picked = GaitFeatures(25, 50), [209, 3, 100, 0]
    some = clone(GaitFeatures(25, 50, everything.get_feature_names_out()[picked].tolist()))
    assert (some.transform(windows) == everything.transform(windows)[:, picked]).all()


@pytest.mark.parametrize("value", [0, 0.1, 3e38, 1e-44, np.inf, np.nan])
def test_any_window_gives_finite_features(value):
    windows = np.full((2, 100, 6), value, np.float32)
    windows[1, ::2] *= -1
    assert np.isfinite(GaitFeatures(50, 100).transform(windows)).all()


def test_mistakes_are_named():
    with pytest.raises(InputError, match=r"\(100, 6\), not \(6, 100\)"):
        GaitFeatures(50, 100).transform(np.zeros((2, 6, 100)))
    with pytest.raises(InputError, match=r"acc_x\.mode"):
        GaitFeatures(50, 100, ["acc_x.mode"]).transform(np.zeros((2, 100, 6)))
