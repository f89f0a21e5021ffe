import csv
import html
import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from edgegait.zoo.discovery import find_models, folder_names
from tests.zoo.models import edgegait, save, save_data, tree

pytestmark = pytest.mark.usefixtures("compiled")


def rows(out="out"):
    return json.loads(Path(out, "batch.json").read_text())["rows"]


def test_every_model_target_and_quantization_gets_the_report_that_compile_gives():
    import edgegait as api

    save_data("data.npz", save("zoo/float.onnx", int8=False))
    save("zoo/deep/int8.tflite")
    Path("zoo/README.md").write_text("Not a model.")
    options = "--target", "nano33ble,nrf52832", "--quant", "none", "--quant", "PTQ", "--data", "data.npz"
    assert edgegait("batch", "zoo", "zoo/*", "--out", "out", "--format", "c", *options).exit_code == 0

    targets = "nano33ble", "nrf52832"
    assert [(row["model"], row["target"], row["quant"]) for row in rows()] == [
        *(("zoo/deep/int8.tflite", target, "imported") for target in targets for _ in range(2)),
        *(("zoo/float.onnx", target, quant) for target in targets for quant in ("none", "ptq")),
    ]
    last = rows()[-1]
    report = api.compile("zoo/float.onnx", target="nrf52832", data="data.npz", format="c", out="alone")
    assert last["folder"] == "float/nrf52832-ptq"
    assert tree("out/float/nrf52832-ptq") == tree("alone")
    assert (last["flash_bytes"], last["accuracy"]) == (report.flash_bytes, report.accuracy.deployed)
    with Path("out/batch.csv").open(newline="") as file:
        assert [int(row["cycles"]) for row in csv.DictReader(file)] == [row["cycles"] for row in rows()]
    assert Path("out/batch.html").read_text().count("<circle") == 2 * 8  # Against flash, and against latency.


def test_models_of_one_name_keep_their_own_folders():
    for units, path in enumerate(["a/net.egm", "b/net.egm", "b/NET.tflite", "c/b/net.egm"], 4):
        save(path, units * 4)
    assert edgegait("batch", ".", "--out", "out", "--format", "c").exit_code == 0
    assert len({row["folder"].lower() for row in rows()}) == len({row["flash_bytes"] for row in rows()}) == 4
    for row in rows():
        assert json.loads(Path("out", row["folder"], "report.json").read_text())["flash_bytes"] == row["flash_bytes"]


def test_folder_names_are_distinct_and_plain_for_any_paths():
    pick = random.Random(0)
    pieces = ["a", "A", "a-2", "a.b", "..", "é", " ", "-", "batch.json", "x" * 200]
    for _ in range(200):
        paths = [Path(*pick.choices(pieces, k=pick.randint(1, 3))) for _ in range(pick.randint(1, 12))]
        names = folder_names(paths)
        assert len({name.casefold() for name in names}) == len(paths)
        assert all(re.fullmatch(r"\w[\w-]{0,70}", name) for name in names)


def test_finding_models(here):
    for name in ["z/m10.onnx", "z/m2.ONNX", "z/[x].pt", "z/.hidden/m.pt", "z/saved/saved_model.pb", "z/saved/v/m.h5"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("z/loop").symlink_to(here / "z")
    assert list(map(str, find_models("z", here))) == ["z/[x].pt", "z/m2.ONNX", "z/m10.onnx", "z/saved"]
    assert find_models("z/[x].pt", here) == [Path("z/[x].pt")]
    assert find_models("z/m1*", here) == [Path("z/m10.onnx")]


def test_its_own_output_is_not_taken_for_more_models():
    save("zoo/net.egm")
    for _ in range(2):
        edgegait("batch", "zoo", "--out", "zoo/out")
        assert [row["model"] for row in rows("zoo/out")] == ["zoo/net.egm"]
    assert Path("zoo/out/net/net.tflite").exists()


def test_a_model_that_breaks_costs_its_own_row_and_leaves_no_old_code():
    save("zoo/a.egm"), save("zoo/b.egm"), save("zoo/c.egm", units=400)
    arguments = "batch", "zoo", "--out", "out", "--format", "c", "--max-flash", "4KiB"
    assert edgegait(*arguments).exit_code == 1
    assert Path("out/a/c/a.c").exists()
    Path("zoo/a.egm").write_bytes(b"junk")
    result = edgegait(*arguments)
    assert result.exit_code == 2
    assert [row["verdict"] for row in rows()] == ["error", "fits", "over_budget"]
    assert "Of 3 compiles: 1 fit, 1 over budget and 1 failed." in result.stdout
    assert list(tree("out/a")) == [".edgegait.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zoo", "missing/*.onnx"], "nothing matches missing/*.onnx"),
        (["notes.txt"], "there is no model in notes.txt"),
        (["zoo", "--target", "nano33ble,nano33"], "unknown target 'nano33'"),
        (["zoo", "--quant", "int4"], "--quant"),
        (["zoo", "--max-ram", "lots"], "--max-ram"),
        (["zoo", "--data", "gone.npz"], "gone.npz does not exist"),
        (["zoo", "--out", "notes.txt"], "is not a folder"),
    ],
)
def test_a_mistake_stops_the_batch_before_it_starts(compiled, arguments, message):
    save("zoo/net.egm")
    Path("notes.txt").touch()
    result = edgegait("batch", *arguments)
    assert (result.exit_code, compiled) == (2, [])
    assert message in result.stderr


def test_file_names_stay_text():
    name = '=1+1|<img src=x onerror="a">*b*\x1b[31m.egm'
    save(name)
    result = edgegait("batch", ".", "--out", "out", "--format", "c", "--max-flash", "1")
    assert "\x1b" not in result.stdout
    page, markdown = (Path("out", file).read_text() for file in ("batch.html", "batch.md"))
    assert "<img" not in page + markdown
    assert name.replace("\x1b", "\ufffd") in html.unescape(page)
    assert r"=1+1\|&lt;img" in markdown
    with Path("out/batch.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["model"].startswith("'=1+1|<img")


def test_a_browser_sorts_the_table_by_value(tool, here):
    save("a.egm", units=100), save("c.egm", units=4), save("d.egm", units=700)
    Path("b.egm").write_bytes(b"junk")
    edgegait("batch", ".", "--out", "out", "--format", "c")
    clicks = """<script>
    const initials = () => [...models.tBodies[0].rows].map(row => row.cells[0].textContent[0]).join("");
    const order = () => (headings[4].click(), initials());
    document.title = order() + " " + order();
    </script>"""
    Path("page.html").write_text(Path("out/batch.html").read_text() + clicks)
    browser = tool("chromium"), "--headless", "--no-sandbox", f"--user-data-dir={here / 'profile'}", "--dump-dom"
    shown = subprocess.run(
        [*browser, (here / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>cadb dacb</title>" in shown
