"""The wheel, unpacked outside the checkout and run with no Arm toolchain on the path, and what commands load."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skops.io
from hatchling.builders.wheel import WheelBuilder
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from edgegait.backends import tflite
from edgegait.frontends import native
from tests.graphs import Net
from tests.pipeline.models import classifier, samples

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_compiles_a_model_under_an_awkward_path(tmp_path):
    site, project = tmp_path / "site packagés", tmp_path / "mon modèle"
    wheel = zipfile.ZipFile(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])))
    wheel.extractall(site)
    sources = {path for path in (ROOT / "edgegait").rglob("*.*") if "__pycache__" not in path.parts}
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(wheel.namelist())

    project.mkdir()
    net = Net((9, 4))
    (project / "réseau 1.tflite").write_bytes(tflite.serialize(net.model(net.conv(net.x, 3, (2,))))[0])
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": "", "TMPDIR": str(project)}
    check = "import edgegait.cli; assert 'site packag' in edgegait.__file__; edgegait.cli.main()"
    arguments = [
        "compile",
        "réseau 1.tflite",
        "--target",
        "nrf52832",
        "--format",
        "c,tflite,arduino,zephyr",
        "--out",
        "à",
    ]
    subprocess.run([sys.executable, "-c", check, *arguments], cwd=project, env=environment, check=True)
    assert (project / "à" / "report.html").exists()


def test_help_loads_no_heavy_library():
    heavy = "{'numpy', 'torch', 'sklearn', 'onnx', 'pandas', 'pydantic'}"
    code = "import sys, edgegait.cli as c; c.main(['--help'], standalone_mode=False)"
    code += f"; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.fixture
def models(tmp_path):
    """One of each kind that needs no PyTorch, with data."""
    net = Net((9, 4))
    model = net.model(net.conv(net.x, 3, (2,)))
    (tmp_path / "a.tflite").write_bytes(tflite.serialize(model)[0])
    (tmp_path / "b.egm").write_bytes(native.dump(model, tmp_path))
    classifier(tmp_path / "c.onnx")
    data = np.load(samples(tmp_path / "x.npz"))
    skops.io.dump(make_pipeline(StandardScaler(), SVC()).fit(data["x"], data["y"]), tmp_path / "d.skops")
    skops.io.dump(RandomForestClassifier(2, random_state=0).fit(data["x"], data["y"]), tmp_path / "e.skops")
    return tmp_path


def imported(folder, *arguments):
    """By the command and by every process that it starts."""
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(
        f"import sys\nlog = open({str(folder / 'imports')!r}, 'a', 1)\n"
        "sys.addaudithook(lambda event, facts: event == 'import' and print(facts[0], file=log))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)])}
    subprocess.run([sys.executable, "-m", "edgegait", *arguments], cwd=folder, env=environment, check=True)
    return {name.partition(".")[0] for name in (folder / "imports").read_text().split()}


def test_a_small_tflite_file_loads_no_library_that_it_does_not_use(models):
    assert not {"torch", "sklearn", "scipy", "pandas", "matplotlib"} & imported(models, "compile", "a.tflite")


def test_a_scikit_learn_model_compiles_without_torch(models):
    assert imported(models, "compile", "d.skops", "--data", "x.npz") & {"sklearn", "torch"} == {"sklearn"}


def test_a_gate_runs_without_torch(models):
    with_data = "".join(f'[[models]]\npath = "{name}"\ndata = "x.npz"\n' for name in ("c.onnx", "d.skops", "e.skops"))
    (models / "edgegait.toml").write_text(f'[[models]]\npath = "a.tflite"\n[[models]]\npath = "b.egm"\n{with_data}')
    assert imported(models, "check", "--jobs", "1") & {"sklearn", "torch"} == {"sklearn"}  # Only a worker loads it.
