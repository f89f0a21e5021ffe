"""The default selector beside the thesis's, at equal numbers of features."""

from dataclasses import replace

from benchmarks.common import motionsense_splits, table, trained, write_report
from edgegait import passes
from edgegait.compress.classical.refit import Refit
from edgegait.evaluation import metrics
from edgegait.fit.feature_search import FeatureSearch
from edgegait.frontends.sklearn import load

MODELS = "svm", "rf", "knn", "mlp"
COUNTS = 10, 20, 40


def scores(search, refit, test):
    pipeline = search.finish(refit)
    tested = metrics.weighted_f1(test.y, pipeline.classes_.searchsorted(pipeline.predict(test.x)))
    return f"{search.fit_on_train(refit).score:.3f} / {tested:.3f}"


def rows(name, splits):
    model = load(trained(name)[0])
    model, blind = replace(model, graph=passes.optimize(model.graph)), replace(splits, test=None)
    stable, mi = (FeatureSearch(model, blind, 0, selector) for selector in ("stable", "mi"))
    ways = {"`mi`": (mi, False), "`stable`": (stable, stable.whitens)}
    ways |= {"`stable`, if not whitened": (stable, False), "`mi`, if whitened": (mi, True)} if stable.whitens else {}
    everything = scores(stable, Refit(), splits.test)
    for way, (search, whitened) in ways.items():
        refits = (replace(search.refit(count), whitened=whitened) for count in COUNTS)
        yield f"`{name}`", way, *(scores(search, refit, splits.test) for refit in refits), everything


def main():
    splits = motionsense_splits()
    header = ["Model", "Selector", *(f"{count} features" for count in COUNTS), "All 210, as trained"]
    write_report(
        "selection",
        f"""
# Feature selectors

Each cell is the weighted F1 of a float model on MotionSense: on validation / on the test set. For the first, features
are ranked and the model is fitted on session 1, and it is scored on session 2. For the second, both are done on
sessions 1 and 2, and it is scored on session 3. Rows marked "if" are not offered as options: they separate what the
ranking and the whitening each give.

{table(header, [row for name in MODELS for row in rows(name, splits)])}

A session has under 100 recordings, whose windows err together, so a difference of under about 2 points can be chance.
`stable` was designed on sessions 1 and 2, but two other rankings had been scored on session 3 before it, and fell below
`mi` there with the SVM at 20 features. So that session is not wholly unseen, and its scores may be a little high.
""",
    )


if __name__ == "__main__":
    main()
