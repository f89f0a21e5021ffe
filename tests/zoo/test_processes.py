"""With real worker processes: crashes, hangs, Ctrl-C, two runs at once, and Dask."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from edgegait.pipeline import Options
from edgegait.zoo import runner
from edgegait.zoo.cache import Cache
from edgegait.zoo.job import Job
from tests.zoo.models import edgegait, save, save_pickle, tree

BATCH = "batch", "zoo", "--format", "c"
HANG = """
import pathlib, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
pathlib.Path("pid").write_text(str(child.pid))
pathlib.Path("pid").rename("hanging")
child.wait()
"""


def start(*arguments, **more):
    command = sys.executable, "-m", "edgegait", *BATCH, *arguments
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **more)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_crash_and_a_hang_cost_only_their_own_rows():
    save("zoo/c.egm")
    save_pickle("zoo/a.pkl", "import os; print('last words', flush=True); os.kill(os.getpid(), 9)")
    result = edgegait(*BATCH, "--trust", "--json")
    crashed, good = json.loads(result.stdout)["rows"]
    assert (result.exit_code, crashed["verdict"], good["verdict"]) == (3, "error", "fits")
    assert "crashed" in crashed["reason"] and "last words" in crashed["reason"]

    save_pickle("zoo/a.pkl", HANG)
    hung, good = json.loads(edgegait(*BATCH, "--trust", "--json", "--timeout", 2).stdout)["rows"]
    assert (hung["reason"], good["verdict"]) == ("it was stopped after 2 s; --timeout allows more", "fits")
    assert not [child for child in psutil.Process().children() if "edgegait.zoo.worker" in child.cmdline()]


def test_a_trusted_models_own_modules_count_in_the_cache(here):
    Path("maker.py").write_text(
        "from sklearn.linear_model import Ridge\ndef make(): return Ridge().fit([[0], [1]], [0, 1])"
    )
    Path("zoo").mkdir()
    Path("zoo/a.pkl").write_bytes(b"cmaker\nmake\n)R.")
    job = Job(here, Path("zoo/a.pkl"), Options.of(trust=True, quant="none", format="c"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(here)
        runner.Runner(Path("cache"), 1).run([job], lambda *_: None)
    assert Cache(Path("cache")).load(job)
    Path("maker.py").write_text("")
    assert not Cache(Path("cache")).load(job)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_stops_everything_and_keeps_what_was_done(here):
    save("zoo/a.egm"), save("zoo/c.egm")
    save_pickle("zoo/b.pkl", f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n{HANG}")
    (here / "temporary").mkdir()
    process = start(
        *("--trust", "--jobs", "2"),
        env=os.environ | {"TMPDIR": str(here / "temporary")},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: Path("hanging").exists() and Path("build/batch/a/report.json").exists())
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate(timeout=60), process.returncode) == (("", "Interrupted.\n"), 130)
    wait_until(lambda: has_ended(int(Path("hanging").read_text())))
    assert list(Path(".edgegait_cache").glob("*.zip"))
    assert not list((here / "temporary").iterdir())
    assert not Path("build/batch/batch.json").exists()


def test_two_runs_share_one_cache():
    for seed in range(3):
        save(f"zoo/net{seed}.egm", seed=seed)
    runs = [start("--out", out, "--jobs", "1") for out in ("one", "two")]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0)] * 2
    assert tree("one") == tree("two")
    assert {path.suffix for path in Path(".edgegait_cache").iterdir() if path.name != ".gitignore"} == {".zip"}


@pytest.fixture
def cluster(package):
    package("distributed")
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **addresses) as local:
        yield local


def test_a_dask_cluster_gives_the_same_files(cluster):
    save("zoo/a.egm")
    Path("zoo/b.egm").write_bytes(b"junk")
    remote = "--scheduler", cluster.scheduler_address, "--no-cache", "--jobs", "2"
    assert edgegait(*BATCH, *remote, "--out", "remote").exit_code == 2
    assert cluster.scheduler.n_tasks >= 2
    edgegait(*BATCH, "--out", "local")
    assert "a/c/a.c" in tree("remote")
    assert tree("remote") == tree("local")


def test_a_cluster_that_sees_other_files_is_not_believed(here):
    save("net.egm")
    job = Job(here, Path("net.egm"), Options.of(format="c"))
    theirs = runner._remotely(0, job, 300)
    assert next(runner._confirmed([theirs], {0: job}))[1].report.verdict == "fits"
    save("net.egm", seed=1)
    assert "other files or versions" in next(runner._confirmed([theirs], {0: job}))[1].error


def test_a_scheduler_that_does_not_answer_is_an_error(package, monkeypatch):
    package("distributed")
    monkeypatch.setattr(runner, "_CONNECT_SECONDS", 0.5)
    save("zoo/a.egm")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        result = edgegait(*BATCH, "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert result.exit_code == 2
    assert "cannot use the Dask cluster" in result.stderr
