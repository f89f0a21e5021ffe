"""gaitnet's verifier on people who were never in training, in a pocket and on the head; and activities."""

from dataclasses import replace

import numpy as np

from benchmarks.common import BUILD, CLASSYGLASS, MOTIONSENSE, c_report, edgegait, table, trained, write_report
from edgegait import frontends
from edgegait.backends import c
from edgegait.compress import ptq
from edgegait.data import load_splits
from edgegait.data.splits import earlier_and_later
from edgegait.device import host
from edgegait.domains.gait import rotate
from edgegait.domains.templates import LOWEST_SCORE
from edgegait.evaluation import metrics
from edgegait.evaluation.owners import Trials
from edgegait.gait.options import FOLDS

LONG = "--window", 4, "--hop", 50
COLUMNS = ["EER, one window", "Walking", "Over five windows", "FAR", "FRR", "Worst owner's FAR", "And FRR", "Windows"]


def deployed(path):
    """The model, and a function that runs its generated C."""
    model = frontends.load(path)
    int8 = replace(model, graph=ptq.quantize(model.graph, model.calibration.ranges, model.calibration.precision))
    program = c.generate(int8, "net")
    return model, lambda x: host.run(program, x)[0]


def embedding(data, seed, fold, *options):
    return trained("gaitnet", "--task", "verify", "--seed", seed, "--fold", fold, *options, data=data)


def tilted(samples, which):
    """Each recording by an angle of its own, with a spread of 10 degrees about each axis."""
    x, rng = samples.x.copy(), np.random.default_rng(0)
    for name in np.unique(samples.recording):
        own = which & (samples.recording == name)
        x[own] = rotate(x[own].reshape(1, -1, 6), rng, flipped_share=0).reshape(-1, *x.shape[1:])
    return x


def eer_over_five(trials):
    runs = trials.runs[:, :5]
    whole = runs[:, -1] == runs[:, 0] + 4
    return metrics.eer(trials.genuine[whole], trials.scores[runs[whole]].mean(1))


def rates(path, tilt):
    model, run = deployed(path)
    domain, test = model.signature.domain, load_splits(model).test
    earlier, later = earlier_and_later(test)
    x = tilted(test, later) if tilt else test.x
    embedded, walks = replace(test, x=run(x)), domain.admits(x)

    def trials(chosen):
        enrolled, tested = earlier & walks & chosen, later & chosen
        found = Trials.among(domain.enrolled, embedded[enrolled], embedded[tested], walks[tested])
        return replace(found, scores=np.where(np.resize(walks[tested], len(found.scores)), found.scores, LOWEST_SCORE))

    every, walking = trials(True), trials(test.activity == "walk")
    accepted, windows = every.verdicts(domain.decision)
    by_owner = [metrics.far_frr(every.genuine[every.owner == o], accepted[every.owner == o]) for o in test.subjects]
    eers = [*(metrics.eer(each.genuine, each.scores) for each in (every, walking)), eer_over_five(every)]
    shares = [*eers, *metrics.far_frr(every.genuine, accepted), *np.max(by_owner, 0)]
    return [*(100 * np.array(shares)), windows[every.genuine].mean()]


def folds_table(data, seeds, *options):
    runs = {(s, f): rates(embedding(data, s, f, *options)[0], data == CLASSYGLASS) for s in seeds for f in range(FOLDS)}
    rows = [[f"{seed}, {fold}", *(f"{value:.1f}" for value in run)] for (seed, fold), run in runs.items()]
    rows.append(["Mean", *(f"**{value:.2f}**" for value in np.mean(list(runs.values()), 0))])
    return table(["Seed, fold", *COLUMNS], rows)


def costs(data):
    path, seconds = embedding(data, 0, 0)
    owner, verifier = load_splits(frontends.load(path)).test.subjects[0], path.with_suffix(".egm")
    edgegait("enroll", path, "--data", data, "--subject", owner, "--out", verifier)
    report = c_report(verifier)
    return [report["cycles"], report["flash_bytes"], report["ram_bytes"], f"{seconds:.0f}"]


def costs_table():
    rows = [["In a pocket", *costs(MOTIONSENSE)], ["On the head", *costs(CLASSYGLASS)]]
    return table(["", "Cycles", "Flash, B", "RAM, B", "Training, processor seconds"], rows)


def identification_table():
    model, run = deployed(trained("gaitnet", data=CLASSYGLASS)[0])
    test = load_splits(model).test
    versions = {"As recorded": test.x, "Tilted": tilted(test, True)}
    rows = [
        [title, *(f"{metrics.weighted_f1(test.y, each(x).argmax(1)):.3f}" for each in (model.source, run))]
        for title, x in versions.items()
    ]
    return table(["Weighted F1", "Float", "Generated C"], rows)


def activity_table():
    rows = []
    for channels in "acc,gyro", "acc":
        model, run = deployed(trained("gaitnet", "--task", "activity", "--channels", channels, "--fold", 0)[0])
        test = load_splits(model).test
        rows.append([f"`{channels}`", f"{metrics.weighted_f1(test.y, run(test.x).argmax(1)):.3f}"])
    return table(["`--channels`", "Weighted F1"], rows)


def main():
    BUILD.mkdir(parents=True, exist_ok=True)
    write_report(
        "owners",
        f"""
# gaitnet on people who were never in training

**No data here spans days.** Nothing below shows how a verifier does on another day, or in other shoes.

[The method](../docs/verification.md) has its defaults, with thresholds for a FAR of 1%. Embeddings come from the
generated C, and are scored by the NumPy form of `NAME_enroll`, `NAME_verify` and `NAME_decide`, which the tests hold
equal to the C. Everyone in a fold tries to pass as everyone else, and the walking test is included. Rates are in %.
"Walking" enrols and tests on walking alone. "Over five" takes the mean score of five windows in a row. FAR and FRR are
`NAME_decide`'s, and "Windows" is how many an owner's attempt takes.

The outline of the method, and the factor of ten in a cautious threshold, come from a prototype that was scored on these
test people, so the figures are somewhat optimistic. Its other settings were chosen on people that each fold does not
test, and scored without the windows that are tested here. Those people are tested in other folds.

## In a pocket

MotionSense: 14 people train, 4 set the thresholds and 6 are tested. Sessions 1 and 2 enrol, and session 3 is tested.

{folds_table(MOTIONSENSE, (0, 1))}

Four people say little about where a threshold belongs, so FAR and FRR swing from fold to fold.

## On the head

ClassyGlass: 36 people train, 10 set the thresholds and 15 are tested, on the last fifth of each recording. Its sensor
was never put back on, so **each tested recording is tilted**, by a spread of 10° about each axis. That cannot stand for
all that a new session changes.

With windows of 2 s:

{folds_table(CLASSYGLASS, (0,))}

With `--window 4 --hop 50`:

{folds_table(CLASSYGLASS, (0,), *LONG)}

Ten people cannot vouch for 1%, so the threshold is a cautious one. A higher `--far` lets more owners in.

Identifying all 61 people, with `--task identify` and windows of 2 s:

{identification_table()}

## Cost

Of the first fold's verifier: `NAME_predict` on `nano33ble` with the defaults, with the scorer and the walking test, in
the emulator. On the head, training keeps some layers in int16 or float, and which ones differs from fold to fold.

{costs_table()}

## Activities

`--task activity` on MotionSense's walking, jogging, and going up and down stairs. From the generated C, on the
six test people of the first fold.

{activity_table()}

MotionSense is by Malekzadeh, Clegg, Cavallaro and Haddadi (MIT),
and ClassyGlass by Md Nadim Mahmud and MU-Smart (CC BY 4.0).
""",
    )


if __name__ == "__main__":
    main()
