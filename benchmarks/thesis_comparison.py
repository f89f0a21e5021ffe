"""The thesis's comparison, on MotionSense: models by task by split, pooled and per activity, with trade-off plots.

Each result is cached in build/. With --full, every model authenticates every owner, which takes many hours.
"""

from functools import cache
from statistics import fmean

import click
import numpy as np
from matplotlib.figure import Figure

import edgegait
from benchmarks.common import BUILD, MOTIONSENSE, ROOT, table, write_report
from benchmarks.training import pooled
from edgegait.data.dataset import read_dataset
from edgegait.data.plots import picture
from edgegait.files import write_all
from edgegait.gait.evaluation import Evaluation, evaluate
from edgegait.gait.options import Options
from edgegait.gait.plots import det_figure
from edgegait.gait.training import train

MODELS = ("rf", "svm", "knn", "mlp", "lstm", "cnn-fixlstm", "gaitnet")
SPLITS = ("session", "random")
ACTIVITIES = (None, "walk", "jog", "upstairs", "downstairs")
EVERYONE = tuple(f"P{number}" for number in range(1, 25))
SAMPLE = EVERYONE[:1]


@cache
def dataset(activity):
    return read_dataset(MOTIONSENSE, activity=activity)


def evaluation(model, split, activity=None, owner=None):
    path = BUILD / "comparison" / f"{model}-{split}-{activity or 'pooled'}-{owner or 'identify'}.json"
    if not path.exists():
        if activity or owner:
            options = Options(model, "authenticate" if owner else "identify", split, owner)
            result = train(dataset(activity), options).evaluation
        else:
            loaded, splits, _ = pooled(model, split)
            result = evaluate(loaded.spec, splits, loaded.source(splits.test.x), {})
        write_all({path: result.model_dump_json()})
    return Evaluation.model_validate_json(path.read_text())


def rates(values):
    return f"{fmean(values):.1%}" + f" ({max(values):.1%})" * (len(values) > 1)


def identifier_table(cell):
    rows = [
        [f"`{model}`", split, *(cell(evaluation(model, split, activity).identification) for activity in ACTIVITIES)]
        for split in SPLITS
        for model in MODELS
    ]
    return table(["Model", "Split", *((activity or "pooled").title() for activity in ACTIVITIES)], rows)


def authenticator_table(experiments):
    rows = []
    for model, split, activity, owners in experiments:
        results = [evaluation(model, split, activity, owner).authentication for owner in owners]
        figures = (rates([getattr(each, name) for each in results]) for name in ("eer", "far", "frr", "stranger_far"))
        who = "all 24" if owners == EVERYONE else ", ".join(owners)
        rows.append([f"`{model}`", split, activity or "pooled", who, *figures])
    return table(["Model", "Split", "Activity", "Owners", "EER", "FAR", "FRR", "FAR of strangers"], rows)


def trade_off_figure(reports):
    figure = Figure((10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey="row")
    for model, report in reports.items():
        result = evaluation(model, "session").identification
        for row, score in enumerate([result.weighted_f1, 100 * fmean(result.user_eer.values())]):
            for column, cost in enumerate([report.flash_bytes / 1024, report.cycles]):
                panels[row, column].semilogx(
                    cost, score, "o" if report.verdict == "fits" else "X", markersize=9, label=model
                )
                panels[row, column].grid(True, alpha=0.3)
    panels[0, 0].set(ylabel="Weighted F1")
    panels[1, 0].set(ylabel="Mean per-user EER (%)", xlabel="Flash (KiB)")
    panels[1, 1].set(xlabel="Cycles for each window")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle("MotionSense, session 3 held out. A cross does not fit the Nano 33 BLE")
    return figure


def svm_det_figure():
    results = {owner: evaluation("svm", "session", None, owner).authentication for owner in EVERYONE}
    ranked = sorted(results, key=lambda owner: results[owner].eer)
    shown = {
        f"{ranked[rank]}, {title}": results[ranked[rank]]
        for title, rank in [("median", 12), ("second worst", -2), ("worst", -1)]
    }
    figure = det_figure(
        {name: np.array(each.det) for name, each in shown.items()},
        {name: (each.far, each.frr) for name, each in shown.items()},
    )
    figure.suptitle("svm authenticators on MotionSense's session 3. Dots mark their thresholds")
    return figure


@click.command(help=__doc__)
@click.option("--full", is_flag=True)
def main(full):
    experiments = [
        (model, split, activity, EVERYONE) for split in SPLITS for activity in ACTIVITIES for model in MODELS
    ]
    if not full:
        experiments = [("svm", split, activity, EVERYONE) for split in SPLITS for activity in ACTIVITIES]
        experiments += [(model, "session", None, SAMPLE) for model in MODELS]
    f1 = identifier_table(lambda result: f"{result.weighted_f1:.3f}")
    eer = identifier_table(lambda result: rates(result.user_eer.values()))
    authenticators = authenticator_table(experiments)
    reports = {model: edgegait.compile(pooled(model)[0].path, format="c") for model in MODELS}
    costs = [
        [
            f"`{model}`",
            f"{report.accuracy.deployed:.3f}",
            report.flash_bytes,
            report.ram_bytes,
            report.cycles,
            report.verdict,
        ]
        for model, report in reports.items()
    ]
    figures = {
        ROOT / "reports" / "thesis-trade-off.svg": trade_off_figure(reports),
        ROOT / "reports" / "thesis-det.svg": svm_det_figure(),
    }
    write_all({path: picture(figure, path) for path, figure in figures.items()})
    write_report(
        "thesis_comparison",
        f"""
# The thesis's comparison, on MotionSense

**The data is MotionSense, not the thesis's**: 24 people with a phone in a pocket, on one day. The figures cannot be set
beside those of the thesis, whose earable recordings are not available here.

Each model has its default settings and seed 0; the classical ones take all 210 features. The `session` split tests on
session 3. The `random` split is the thesis's: it puts overlapping windows on both sides, which inflates every score.
Scores are of the float models unless marked as deployed.

## Identification: weighted F1

{f1}

## Authentication from the identifiers' class scores: EER

The mean over all 24 users, and in brackets the worst user.

{eer}

## Authenticators: one owner against the rest

Each is balanced with SMOTE. FAR and FRR are at the threshold chosen on validation data. Five of the 23 impostors are
strangers, who were never in training. Figures are the mean over the owners, and in brackets the worst owner.
{"" if full else "Only `svm` was trained for every owner; one owner cannot rank the models. `--full` fills the table."}

{authenticators}

![DET curves of three owners](thesis-det.svg)

## Accuracy against cost

The pooled identifiers of the session split, compiled for `nano33ble` with default options: no feature selection and
no `--fit`. Where the thesis plots file sizes, these are read from the linked binary.

{table(["Model", "F1, deployed", "Flash, B", "RAM, B", "Cycles", "Verdict"], costs)}

![F1 and EER against flash and cycles](thesis-trade-off.svg)
""",
    )


if __name__ == "__main__":
    main()
