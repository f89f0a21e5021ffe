"""What the walking test turns away, and what it costs. With --fit, print its weights instead."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import click
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from benchmarks.common import CLASSYGLASS, MOTIONSENSE, table, write_report
from benchmarks.owners import deployed, embedding
from edgegait.backends import c
from edgegait.data import load_splits
from edgegait.data.dataset import read_dataset, standard_windowing
from edgegait.data.splits import earlier_and_later
from edgegait.device import measure
from edgegait.domains import imu
from edgegait.gait import motions
from edgegait.gait.options import Options
from edgegait.gait.synthetic import write_recordings
from edgegait.gait.training import train
from tests.gait.guarded import accepting_model

RATES_HZ = (50, 25, 20)
COLUMNS = {f"{rate_hz} Hz": standard_windowing(rate_hz) for rate_hz in RATES_HZ}
COLUMNS["50 Hz, no gyroscope"] = standard_windowing(channels="acc")
SIMULATED_WINDOWS = 10_000
ROWS = 3
WHITE_NOISE_WEIGHT = 5
MOST_LOST = 0.0015  # Of any set of walks that the weights are fitted to.


def recorded(windowing, held_out):
    """Windows by name. MotionSense's third sessions and ClassyGlass's even-numbered people are held out."""
    pocket = read_dataset(MOTIONSENSE, windowing=windowing).windows
    head = read_dataset(CLASSYGLASS, windowing=windowing).windows
    is_even = np.array([int(name.removeprefix("P")) % 2 == 0 for name in head.subject])
    parts = {
        "MotionSense": pocket[(pocket.session.astype(int) == 3) == held_out],
        "ClassyGlass": head[is_even == held_out],
    }
    found = {}
    for name, part in parts.items():
        found[f"{name}, walking"] = part.x[part.activity == "walk"]
        found[f"{name}, jogging and stairs"] = part.x[part.activity != "walk"]
    with tempfile.TemporaryDirectory() as folder:
        write_recordings(Path(folder), people=40, sessions=1, seed=1 + held_out)
        found["Synthetic walking"] = read_dataset(Path(folder), windowing=windowing).windows.x
    return found


@cache
def _motions(samples, rate_hz, held_out):
    rng = np.random.default_rng(int(held_out))
    return {
        kind.__name__.replace("_", " ").capitalize(): kind(rng, SIMULATED_WINDOWS, samples, rate_hz)
        for kind in motions.KINDS
    }


def simulated(windowing, held_out):
    found = _motions(windowing.window_samples, windowing.rate_hz, held_out)
    return {name: x[..., : len(windowing.channels)] for name, x in found.items()}


def fit(channels):
    """Logistic regression on the largest of a few weighted sums, over the windows that the other rules leave open."""
    signs, walks = {1: [], -1: []}, []
    for windowing in (standard_windowing(rate_hz, channels=channels) for rate_hz in RATES_HZ):
        for label, sets in {1: recorded(windowing, False), -1: simulated(windowing, False)}.items():
            for name, x in sets.items():
                could_walk, found = imu.examine(x, windowing)
                is_open = could_walk & (found.stride < imu.RULES[windowing.channels].sure_stride)
                rows = np.column_stack([*found, np.full(len(x), imu.ONE)])[is_open] / imu.ONE
                signs[label] += [rows] * (WHITE_NOISE_WEIGHT if name == "White noise" else 1)
                walks += [(rows, int(MOST_LOST * len(x)))] * name.endswith("walking")
    x = np.concatenate([*signs[1], *signs[-1]])
    y = np.repeat([1, -1], [sum(map(len, signs[label])) for label in (1, -1)])

    def loss(flat):
        sums = flat.reshape(ROWS, -1) @ x.T
        margins = y * logsumexp(sums, 0)
        gradient = (-y * expit(-margins) * softmax(sums, 0)) @ x
        return np.logaddexp(0, -margins).sum() + 0.005 * flat @ flat, gradient.ravel() + 0.01 * flat

    start = np.random.default_rng(0).normal(0, 0.1, ROWS * x.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 400}).x.reshape(ROWS, -1)
    weights = np.round(10 * weights[np.unique((weights @ x[y > 0].T).argmax(0))])  # A row may go unused.
    least = min(np.sort((rows @ weights.T).max(1))[lost] for rows, lost in walks if len(rows) > lost)
    print("weights =", tuple(map(tuple, weights[:, :-1].astype(int).tolist())))
    print("thresholds =", tuple(((least - weights[:, -1]) * imu.ONE).astype(int).tolist()))


def costs(windowing):
    """Cycles, flash and stack: those of a model that only decides, less those of the same with no test."""
    x = motions.low_passed_noise(np.random.default_rng(0), 8, windowing.window_samples, windowing.rate_hz)
    models = accepting_model(windowing), accepting_model(windowing, tests_walking=False)
    guarded, plain = (measure(c.generate(model, "net"), model.graph, x) for model in models)
    return [getattr(guarded, cost) - getattr(plain, cost) for cost in ("cycles", "flash_bytes", "stack_bytes")]


def shares(sets_at, passing):
    rows = {}
    for windowing in COLUMNS.values():
        for name, x in sets_at(windowing, True).items():
            share = np.mean(imu.is_walking(x, windowing) == passing)
            rows.setdefault(name, [name, len(x)]).append(f"{share:.2%}")
    return table(["", "Windows", *COLUMNS], rows.values())


@cache
def passing(windowing):
    return [x[imu.is_walking(x, windowing)].astype(np.float32) for x in simulated(windowing, True).values()]


def with_authenticator(model, channels):
    """How many of each motion are accepted, and the share of the owner's windows that only the test rejects."""
    windowing = standard_windowing(channels=channels)
    with tempfile.TemporaryDirectory() as folder:
        for path in MOTIONSENSE.glob("walk/P[1-8]-*.csv"):
            shutil.copy(path, folder)
        trained = train(read_dataset(Path(folder), windowing=windowing), Options(model, "authenticate", subject="P1"))

    def accepts(x):
        return trained.fitted.scores(x)[:, -1] >= trained.spec.threshold if len(x) else np.zeros(0)

    own = trained.splits.test.x[trained.splits.test.y == 1]
    return [accepts(x).sum() for x in passing(windowing)], np.mean(accepts(own) & ~imu.is_walking(own, windowing))


def with_verifiers(data):
    """The same, for the worst of a fold's owners and over all their windows."""
    model, run = deployed(embedding(data, 0, 0)[0])
    domain, test = model.signature.domain, load_splits(model).test
    (earlier, later), walks, embeddings = earlier_and_later(test), domain.admits(test.x), run(test.x)
    motion, threshold = list(map(run, passing(model.spec.windowing))), domain.decision.window_threshold
    accepted, lost = [], []
    for own in (test.subject == name for name in test.subjects):
        score = domain.enrolled(embeddings[own & earlier & walks])
        accepted.append([(score(each) >= threshold).sum() for each in motion])
        lost += [*((score(embeddings[own & later]) >= threshold) & ~walks[own & later])]
    return np.max(accepted, 0), np.mean(lost)


def together():
    found = {f"`{model}`": with_authenticator(model, "acc,gyro") for model in ("rf", "svm", "gaitnet")}
    found |= {f"`{model}`, no gyroscope": with_authenticator(model, "acc") for model in ("rf", "gaitnet")}
    found |= {"Verifier, pocket": with_verifiers(MOTIONSENSE), "Verifier, head": with_verifiers(CLASSYGLASS)}
    rows = [[name, *map(int, counts), f"{lost:.2%}"] for name, (counts, lost) in found.items()]
    return table(["", *simulated(standard_windowing(), True), "Gait lost"], rows)


def report():
    cost_rows = [[f"{rate_hz} Hz", *costs(standard_windowing(rate_hz))] for rate_hz in RATES_HZ]
    text = f"""
# The walking test

[The test](../docs/verification.md#only-walking-is-accepted) alone, on windows of 2 s. A model must accept a window too.
Its rules and weights were chosen on MotionSense's sessions 1 and 2 (a phone in a pocket), ClassyGlass's odd-numbered
people (a sensor on glasses), and simulations. These figures are from session 3, the even-numbered people, and
other seeds. The rules for no gyroscope were loosened once, on the first data, after these had shown jogging rejected.

## Gait that is rejected

Recordings are not trimmed, so some of these windows hold standing or turning.

{shares(recorded, passing=False)}

## Other motion that passes

All of it is simulated, by `edgegait/gait/motions.py`: 0.01 to 2 g, in any pose, with and without rotation. Machines run
at 5 to 200 Hz and are sampled with no filter, so some alias to the pace of walking.

{shares(simulated, passing=True)}

## The test and a model together

How many of each {SIMULATED_WINDOWS:,} simulated windows are accepted, at the threshold for one window. "Gait lost" is
the share of the owner's test windows that the model accepts and the test rejects. The authenticators are for P1 among
MotionSense's first eight walkers, in float. They learnt from the same simulations, with another seed. The verifiers
never met them: those rows give the worst owner of the first fold in [owners.md](owners.md), from the generated C.

{together()}

## Cost

In the emulator, for each window.

{table(["Rate", "Cycles", "Flash, B", "Stack, B"], cost_rows)}

MotionSense is by Malekzadeh, Clegg, Cavallaro and Haddadi (MIT),
and ClassyGlass by Md Nadim Mahmud and MU-Smart (CC BY 4.0).
"""
    write_report("walking", text)


@click.command(help=__doc__)
@click.option("--fit", "channels", metavar="acc|acc,gyro")
def main(channels):
    fit(channels) if channels else report()


if __name__ == "__main__":
    main()
