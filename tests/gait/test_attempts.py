"""NAME_decide, and the thresholds that hold a false-accept rate."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import edgegait
from edgegait.backends import c
from edgegait.data.dataset import read_dataset, standard_windowing
from edgegait.data.splits import Samples
from edgegait.device import host, toolchain
from edgegait.domains import attempts
from edgegait.errors import InputError
from edgegait.evaluation import owners
from edgegait.evaluation.owners import Trials
from edgegait.gait import motions
from edgegait.gait.authentication import false_walks
from edgegait.gait.options import Options
from edgegait.gait.synthetic import write_recordings
from edgegait.gait.training import train
from edgegait.spec import Decision
from tests.gait.guarded import accepting_model

DECISION = Decision(window_threshold=0.4, threshold=0.25, scale=0.5)
PENDING = -1


@pytest.fixture(scope="module")
def program():
    return c.generate(accepting_model(standard_windowing()).with_spec(threshold=0.4, decision=DECISION), "net")


@pytest.fixture(scope="module")
def decide(program):
    with toolchain.workspace({"net.h": program.header, "net.c": program.source}) as folder:
        flags = ["-O3", "-ffast-math", "-shared", "-fPIC", "-nostdlib", "-std=c99", "-Wall", "-Wextra", "-Werror"]
        toolchain.run([toolchain.zig(), "cc", *flags, "net.c", "-o", "net.so"], folder)
        code = ctypes.CDLL(str(folder / "net.so"))

    def decide(scores):
        attempt = np.zeros(2, np.int32)
        return [code.net_decide(attempt.ctypes, ctypes.c_float(score)) for score in scores]

    return decide


def test_a_verdict_takes_three_to_ten_windows_and_starts_the_next_attempt(decide):
    assert decide([9, 9, 9, -9, np.nan, -np.inf]) == [PENDING, PENDING, 1, PENDING, PENDING, 0]
    assert decide([0.26] * 10 + [0.24] * 10) == [*[PENDING] * 9, 1, *[PENDING] * 9, 0]
    assert decide([1e30, -1, -1, -1, -1])[-1] == 0


def test_the_c_decides_as_the_evaluation_does(decide):
    rng = np.random.default_rng(0)
    scores = (rng.normal(0.25, 0.3, (300, 1)) + rng.normal(0, 0.4, (300, 10))).astype(np.float32)
    for row, accepted, windows in zip(scores, *attempts.decide(scores, 0.25, 0.5), strict=True):
        assert decide(row[:windows]) == [*[PENDING] * (windows - 1), accepted]


def test_the_scores_of_a_still_board_reject_it_however_high_the_model_scores(program, decide):
    still = motions.still(np.random.default_rng(0), 3, 100, 50) + np.array([0, 0, 0, 0, 0, 50])
    assert decide(host.run(program, still)[0][:, -1]) == [PENDING, PENDING, 0]


def test_a_threshold_of_the_users_own_decides_by_votes():
    moved = accepting_model(standard_windowing()).with_spec(threshold=0.9, decision=DECISION)
    assert moved.signature.domain.decision.threshold == 0.9


def simulated_trials(people, seed):
    """Each pair has a likeness of its own, which lasts through a recording."""
    rng, names = np.random.default_rng(seed), np.arange(people).astype(str).repeat(20)
    samples = Samples(np.empty(len(names)), subject=names)
    scores = (
        rng.normal(0, 0.2, people).repeat(20) + rng.normal(0, 0.2, len(names)) + (names == str(owner))
        for owner in range(people)
    )
    return Trials.joined(Trials.of(each, str(owner), samples) for owner, each in enumerate(scores))


def far_of(trials, decision):
    impostors = ~trials.genuine
    return (trials.scores >= decision.window_threshold)[impostors].mean(), trials.verdicts(decision)[0][
        impostors
    ].mean()


def test_with_enough_people_each_threshold_holds_its_rate_on_new_ones():
    trials = simulated_trials(40, 0)
    (decision,) = owners.decisions(trials, trials, 40, {0.02: owners.needed_people(0.02)})
    assert decision.more_people == 0 and decision.threshold < decision.window_threshold
    assert far_of(trials, decision) == pytest.approx((0.02, 0.02), abs=2e-4)
    assert far_of(simulated_trials(40, 1), decision) == pytest.approx((0.02, 0.02), abs=0.01)


def test_with_few_people_it_is_stricter_and_asks_for_more():
    crowd, new = simulated_trials(18, 100), simulated_trials(40, 101)
    found = [
        owners.decisions(simulated_trials(3, seed), crowd, 3, {0.01: owners.needed_people(0.01)})[0]
        for seed in range(5)
    ]
    assert max(far_of(new, decision)[1] for decision in found) < 0.02
    assert "22 more people" in found[0].basis  # 25 people make 300 pairs.


@pytest.mark.parametrize("far", [0.01, 0.001, 0.00001])
def test_a_fitted_tail_reaches_rates_that_the_scores_are_too_few_to_show(far):
    scores = stats.laplace(-0.2, 0.1)
    assert owners.above_fitted_tail(scores.rvs(20_000, 0), far) == pytest.approx(scores.isf(far), abs=0.03)


def test_one_pair_who_walk_alike_moves_a_fitted_tail_little():
    scores = np.random.default_rng(0).laplace(0, 0.1, 10_000)
    with_pair = np.append(scores, np.full(20, 1.5))
    assert owners.above(with_pair, 0.001) > 1.5
    assert owners.above_fitted_tail(with_pair, 0.001) == pytest.approx(
        owners.above_fitted_tail(scores, 0.001), abs=0.08
    )


def test_scores_with_no_tail_are_all_rejected():
    assert owners.above_fitted_tail(np.full(50, -8.0), 0.001) > -8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("attempts") / "people"
    write_recordings(path, people=8, seconds=20)
    return path


@pytest.mark.parametrize(("model", "channels"), [("svm", "acc,gyro"), ("gaitnet", "acc")])
def test_an_authenticator_rejects_the_shaking_that_passes_for_walking(folder, model, channels):
    dataset = read_dataset(folder, windowing=standard_windowing(channels=channels))
    trained = train(dataset, Options(model, "authenticate", subject="syn1", epochs=15 if model == "gaitnet" else None))
    x = false_walks(dataset.windows.x, dataset.windowing, seed=1)
    assert len(x) > 20 and (trained.fitted.scores(x)[:, -1] >= trained.spec.threshold).mean() <= 0.01
    assert (trained.spec.decision.people, trained.spec.decision.more_people) == (6, 294)
    assert trained.evaluation.authentication.decided_stranger_far == 0


def test_a_model_that_lets_strangers_in_does_not_fit(folder, tmp_path):
    trained = train(read_dataset(folder), Options("rf", "authenticate", subject="syn1"))
    lax = trained.spec.decision.model_copy(update={"threshold": -1})
    replace(trained, spec=trained.spec.model_copy(update={"decision": lax})).save(tmp_path / "m.skops")
    report = edgegait.compile(tmp_path / "m.skops", format="c")
    assert (report.verdict, report.accuracy.attempts.far.share) == ("inaccurate", 1)
    report = edgegait.compile(tmp_path / "m.skops", format="c", max_far="50%")
    assert report.verdict == "over_budget" and "FAR is 100.00% against 50.00%" in report.reason
    train(read_dataset(folder), Options("rf")).save(tmp_path / "who.skops")
    with pytest.raises(InputError, match="are for authenticators"):
        edgegait.compile(tmp_path / "who.skops", max_frr="1%")
