"""The wheel, unpacked outside the checkout and run with no Arm toolchain on the path."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from edgegait.backends import tflite
from tests.graphs import Net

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
