"""M-GaitFormer's Table 1 on MotionSense, over folds of unseen people, with gaitnet and the cost on the chip."""

from statistics import fmean

import numpy as np

from benchmarks.common import BUILD, MOTIONSENSE, ROOT, c_report, table, trained, write_report
from edgegait import frontends
from edgegait.compress import ptq
from edgegait.data.dataset import read_dataset
from edgegait.data.plots import picture
from edgegait.data.splits import by_people
from edgegait.evaluation import metrics
from edgegait.gait.options import FOLDS, Options
from edgegait.gait.plots import det_figure
from edgegait.gait.training import train
from edgegait.gait.verification.protocol import across_sessions, attempt, random_halves
from edgegait.gait.verification.scorers import impostor_windows
from edgegait.ir import evaluate

EPOCHS = 12
SMALL = "Temporal and channel branches (`gaitformer-small`)"
GAITNET = "`gaitnet`, by the same recipe"
ROWS = {
    "Vanilla transformer": ("gaitformer-small", "vanilla"),
    "Temporal branch, without the recurrent layer": ("gaitformer-small", "no-recurrence"),
    "Temporal branch": ("gaitformer-small", "temporal"),
    "Channel branch": ("gaitformer-small", "channel"),
    SMALL: ("gaitformer-small", None),
    GAITNET: ("gaitnet", None),
}
SCORERS = "euclidean", "ocsvm", "bsvm"
SCORER_TITLES = ("Euclidean distance", "One-class SVM", "Binary SVM")
PROTOCOLS = {"random_halves": "Random halves", "across_sessions": "Across sessions"}


def model_path(row, fold):
    model, ablation = ROWS[row]
    return BUILD / f"verify-{model}-{ablation or 'whole'}-{fold}.pt"


def in_float(dataset, row, fold):
    model, ablation = ROWS[row]
    result = train(dataset, Options(model, "verify", epochs=EPOCHS, ablation=ablation, fold=fold, triplet=True))
    if fold == 0 or ablation is None:
        result.save(model_path(row, fold))
    return result.evaluation.verification


def eers_in_int8(dataset, row, fold):
    """[protocol, scorer]. No threshold is needed, so most of the windows are not."""
    model, splits = frontends.load(model_path(row, fold)), by_people(dataset.windows, (), fold, seed=0)
    graph = ptq.quantize(model.graph, model.calibration.ranges, model.calibration.precision)
    test = evaluate(graph, splits.test.x)
    impostors = evaluate(graph, impostor_windows(splits.train.x, dataset.windowing.channels))
    protocols = random_halves(splits.test, 0), across_sessions(splits.test, 0)[0]
    attempts = [[attempt(scorer, trials, test, impostors) for scorer in SCORERS] for trials in protocols]
    return [[100 * metrics.eer(each.genuine, each.scores) for each in by_scorer] for by_scorer in attempts]


def cost(report):
    return [report["flash_bytes"], report["ram_bytes"], report["cycles"], f"{report['latency_ms']:.1f}"]


def results(folds, protocol, scorer):
    return [getattr(fold, protocol)[scorer] for fold in folds]


def mean_eer(folds, protocol, scorer):
    return 100 * fmean(result.eer for result in results(folds, protocol, scorer))


def table_1(measured, protocol):
    def cell(folds, scorer):
        rates = [100 * result.eer for result in results(folds, protocol, scorer)]
        return f"**{fmean(rates):.2f}** ({', '.join(f'{rate:.1f}' for rate in rates)})"

    def per_user(folds):
        rates = [100 * eer for result in results(folds, protocol, "bsvm") for eer in result.user_eer.values()]
        return f"{fmean(rates):.2f}, worst {max(rates):.1f}"

    rows = [[row, *(cell(folds, scorer) for scorer in SCORERS), per_user(folds)] for row, folds in measured.items()]
    return table(["Feature extractor", *SCORER_TITLES, "Binary SVM, a threshold for each user"], rows)


def eer_losses(dataset, row, folds):
    in_int8 = np.mean([eers_in_int8(dataset, row, fold) for fold in range(FOLDS)], 0)
    return {p: eers - [mean_eer(folds, p, s) for s in SCORERS] for p, eers in zip(PROTOCOLS, in_int8, strict=True)}


def det_picture(measured):
    """Each curve is the mean over the folds, taken along lines that cross the diagonal of equal errors."""

    def mean_curve(found):
        across = np.linspace(-1, 1, 400)
        curves = (np.array(each.det).T for each in found)
        return np.mean([[np.interp(across, frr**0.5 - far**0.5, r) for r in (far, frr)] for far, frr in curves], 0).T

    curves = {
        f"{scorer}, {title.lower()}": mean_curve(results(measured[SMALL], protocol, scorer))
        for protocol, title in PROTOCOLS.items()
        for scorer in SCORERS
    }
    curves |= {
        f"gaitnet, bsvm, {t.lower()}": mean_curve(results(measured[GAITNET], p, "bsvm")) for p, t in PROTOCOLS.items()
    }
    figure, path = det_figure(curves), ROOT / "reports" / "verification-det.png"
    figure.suptitle("gaitformer-small on MotionSense, for people who were never in training")
    path.write_bytes(picture(figure, path))
    return f"![DET curves]({path.name})"


def overview(best_eer, eer_loss):
    path, seconds = trained("gaitformer-small")
    small, full = c_report(path), c_report(trained("gaitformer", "--activity", "jog", "--epochs", 1)[0])
    f1 = small["accuracy"]
    rows = [
        ["`gaitformer-small`: flash, bytes", small["flash_bytes"]],
        ["RAM, bytes", small["ram_bytes"]],
        ["Cycles", small["cycles"]],
        ["Identification F1 on session 3, in int8", f"{f1['deployed']:.4f}"],
        ["F1 lost to int8, points", f"{100 * f1['drift']:.2f}"],
        ["EER lost to int8, points: the worst of those below", f"{eer_loss:.2f}"],
        ["Training, processor seconds on one thread", round(seconds)],
        ["EER with the binary SVM, random halves, %", f"{best_eer:.2f}"],
        ["`gaitformer`: verdict", f"`{full['verdict']}`"],
    ]
    return table(["On `nano33ble`", "Measured"], rows), ["The full `gaitformer`, identifying", *cost(full)]


def main():
    BUILD.mkdir(parents=True, exist_ok=True)
    dataset = read_dataset(MOTIONSENSE)
    measured = {row: [in_float(dataset, row, fold) for fold in range(FOLDS)] for row in ROWS}
    losses = {row: eer_losses(dataset, row, measured[row]) for row in (SMALL, GAITNET)}
    loss_rows = [
        [row, PROTOCOLS[p], *(f"{x:+.2f}" for x in each[p])] for row, each in losses.items() for p in PROTOCOLS
    ]
    worst_loss = max(map(max, losses[SMALL].values()))
    summary, full_cost = overview(mean_eer(measured[SMALL], "random_halves", "bsvm"), worst_loss)
    costs = [[row, *cost(c_report(model_path(row, 0)))] for row in ROWS]
    write_report(
        "verification",
        f"""
# The transformer, and verifying unseen people

The data is MotionSense: 24 people, a phone in a pocket, and four activities, pooled. M-GaitFormer's own figures (3.42%
and 2.90% EER with the binary SVM) are for whuGAIT and OU-ISIR, with 98 and 520 people in training. **These are not the
same experiment.** [docs/gaitformer.md](../docs/gaitformer.md) and [docs/verification.md](../docs/verification.md) give
the model and the protocol. `gaitnet`'s own method does much better: see [owners.md](owners.md).
No data here spans days.

{summary}

## Table 1 on MotionSense

EER in %, with one threshold for everyone: the mean of {FOLDS} folds, and then each fold. A fold trains on 14 people,
stops early and sets thresholds on 4, and tests on 6, so everyone is tested once. Every transformer here has the **small
size**, and each run has one seed and at most {EPOCHS} epochs, to keep the benchmark short. Three settings (the
embedding's radius, training without rotations, and turning the binary SVM's impostors) were chosen on sessions 1 and 2
of the 18 people whom the first fold does not test. Other folds do test them, and random halves include those sessions,
so only the first fold, and session 3, are wholly untouched.

**Random halves**, as in the paper. Enrolled and tested windows overlap, which flatters every row.

{table_1(measured, "random_halves")}

**Across sessions**: enrolled on sessions 1 and 2, and tested on session 3. This is nearer to what a product sees.

{table_1(measured, "across_sessions")}

{det_picture(measured)}

## On the chip

Each embedding of the first fold, in int8, without its scorer. Sizes are read from the linked binary, cycles come from
the emulator, and latency is an estimate. The full `gaitformer` was trained for one epoch of one activity, which is
enough for its real sizes and for nothing else.

{table(["Feature extractor", "Flash, bytes", "RAM, bytes", "Cycles", "Latency, ms"], [*costs, full_cost])}

The change in EER from float to int8, in points, as the mean of the folds. Enrolment and test both use the int8
reference, which each compile compares with the C at every layer.

{table(["Feature extractor", "Protocol", *SCORER_TITLES], loss_rows)}
""",
    )


if __name__ == "__main__":
    main()
