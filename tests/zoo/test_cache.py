import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch

from edgegait import pipeline
from edgegait.data.folder import find_entries, fingerprint
from edgegait.device.target import target_file
from edgegait.frontends import native
from edgegait.pipeline import Options
from edgegait.spec import DataSource, Spec
from edgegait.zoo import fingerprints
from edgegait.zoo.cache import Cache
from edgegait.zoo.job import BatchJob, Outcome
from tests.firmware.models import WINDOWING, small
from tests.zoo.models import edgegait, save, save_data, tree

CACHE = Path(".edgegait_cache")


@pytest.fixture
def compiles(compiled):
    """Runs a batch, and says whether it had to compile."""

    def run(*arguments, out="out"):
        compiled.clear()
        result = edgegait("batch", *arguments, "--out", out, "--format", "c")
        assert result.exit_code == 0, result.output
        return bool(compiled)

    return run


def test_a_second_run_compiles_nothing_and_writes_the_same_bytes(compiles):
    save("net.egm")
    assert compiles("net.egm")
    Path("net.egm").touch()
    assert not compiles("net.egm", out="again")
    assert tree("again") == tree("out")
    assert compiles("net.egm", "--no-cache", out="fresh")
    assert tree("fresh") == tree("out")


def test_content_options_data_target_and_tools_each_count(compiles, monkeypatch):
    model = save("net.egm")
    save_data("data.npz", model)
    shutil.copy(target_file("nrf52840"), "board.toml")
    arguments = "net.egm", "--data", "data.npz", "--target", "board.toml"
    assert compiles(*arguments)
    assert not compiles(*arguments)
    assert compiles(*arguments, "--optimize", "size")

    before = Path("net.egm").stat()
    save("net.egm", seed=1)
    os.utime("net.egm", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(*arguments)
    save_data("data.npz", model, 0.5)
    assert compiles(*arguments)
    Path("board.toml").write_text(Path("board.toml").read_text().replace("clock_mhz = 64", "clock_mhz = 32"))
    assert compiles(*arguments)
    assert not compiles(*arguments)
    monkeypatch.setattr(fingerprints, "of_tools", lambda: "another release")
    assert compiles(*arguments)


def test_the_weights_in_an_onnx_side_file_count(compiles):
    def save_apart(seed):
        save("whole.onnx", seed=seed, int8=False)
        Path("weights.bin").unlink(missing_ok=True)
        onnx.save(
            onnx.load("whole.onnx"), "net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=300
        )
        return Path("net.onnx").read_bytes()

    save_apart(0)
    assert compiles("net.onnx", "--quant", "none")
    assert not compiles("net.onnx", "--quant", "none")
    weights = bytearray(Path("weights.bin").read_bytes())
    weights[1] ^= 1
    Path("weights.bin").write_bytes(weights)
    assert compiles("net.onnx", "--quant", "none")


def test_the_recordings_that_a_model_names_count_even_while_they_are_missing(compiles, shared):
    Path("walks").mkdir()
    for name in (f"P{person}-walk-{session}.csv" for person in (1, 2, 3) for session in (1, 2, 3)):
        shutil.copy(shared / "data/motionsense/walk" / name, "walks")
    data = DataSource(path="walks", fingerprint=fingerprint(find_entries(Path("walks"))[0]))
    model = replace(
        small()[0],
        spec=Spec(labels=("P1", "P2", "P3"), domain="gait", windowing=WINDOWING, data=data),
        path=Path("net.egm"),
    )
    Path("net.egm").write_bytes(native.dump(model, Path()))
    Path("walks").rename("away")
    assert compiles("net.egm")
    assert not compiles("net.egm")
    Path("away").rename("walks")
    assert compiles("net.egm")
    assert "F1" in Path("out/batch.md").read_text()
    assert not compiles("net.egm")
    Path("walks/P1-walk-1.csv").unlink()
    assert compiles("net.egm")


def test_an_architecture_runs_every_time_as_it_may_read_anything(compiled):
    Path("net.py").write_text(
        "import os, torch\ndef make(): return torch.nn.Conv1d(2, 3, 4, stride=int(os.environ['STRIDE']), bias=False)"
    )
    torch.save({"weight": torch.ones(3, 2, 4)}, "net.pt")
    for stride, length in ("1", 13), ("4", 4):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STRIDE", stride)
            edgegait(
                "batch", "net.pt", "--arch", "net.py:make", "--input-shape", "2,16", "--quant", "none", "--format", "c"
            )
        assert json.loads(Path("build/batch/net/report.json").read_text())["model"]["output_shape"] == [3, length]


def test_a_damaged_entry_is_never_believed(here):
    save("net.egm")
    job, report = BatchJob(here, Path("net.egm"), Options()), pipeline.compile("net.egm", format="onnx")
    Cache(CACHE).store(job, Outcome({"report.json": b"{}"}))
    assert Cache(CACHE).load(job) is None
    files = {"report.json": report.to_json().encode(), "c/net.c": bytes(range(256))}
    Cache(CACHE).store(job, Outcome(files))
    (entry,) = CACHE.glob("*.zip")
    whole = entry.read_bytes()
    assert Cache(CACHE).load(job).files == files
    for index in range(len(whole)):
        for damaged in whole[:index], whole[:index] + bytes([whole[index] ^ 0x55]) + whole[index + 1 :]:
            entry.write_bytes(damaged)
            outcome = Cache(CACHE).load(job)
            assert outcome is None or outcome.files == files


def test_a_model_that_changes_while_it_compiles_is_not_kept(here):
    save("net.egm")
    job, cache = BatchJob(here, Path("net.egm"), Options()), Cache(CACHE)
    assert cache.load(job) is None
    save("net.egm", units=300)
    cache.store(job, Outcome({"report.json": b"{}"}))
    assert not CACHE.exists()


def test_only_its_own_unused_entries_expire():
    CACHE.mkdir()
    old, recent, foreign = (CACHE / f"{name}.zip" for name in ("a" * 64, "b" * 64, "photos"))
    for path in old, recent, foreign:
        path.touch()
    os.utime(old, (0, 0)), os.utime(foreign, (0, 0))
    Cache(CACHE)
    assert set(CACHE.iterdir()) == {recent, foreign}


def test_a_cache_that_cannot_be_written_does_not_stop_the_batch(compiles, caplog):
    save("net.egm")
    Path("file").touch()
    assert compiles("net.egm", "--cache", "file/cache")
    assert "not being cached" in caplog.text
