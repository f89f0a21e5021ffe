"""One small, undamaged file of each kind that tests/mutations.py damages."""

import contextlib
import gzip
import json
import runpy
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import onnx as onnx_library
import pandas as pd
import skops.io
import torch
from onnxruntime.quantization import quantize_static
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from edgegait import passes
from edgegait.backends import onnx, tflite
from edgegait.device import toolchain
from edgegait.frontends import native, pytorch
from edgegait.frontends.messages import quietly
from edgegait.frontends.onnx import to_model
from edgegait.gait.synthetic import write_recordings
from edgegait.ops.common import RELU, Window
from edgegait.ops.normalization import Softmax
from edgegait.ops.pooling import MaxPool, Reduce
from edgegait.ops.recurrent import Lstm
from tests.graphs import Net, model_of, taking
from tests.mutations import BOOSTED
from tests.pipeline.models import cli
from tests.stateful_networks import random_stateful

GATES = b"""tolerance = "2%"
[[models]]
path = "net.egm"
format = "c"
max-flash = "64KiB"
max-ram = 9000
"""
OUR_OWN = (
    "compile net.egm --format zephyr --out built",
    "check --update-baseline --no-cache",
    "data people --out exported.npz",
    "train --data people --model knn --out trained.skops",
    "train --data people --model gaitnet --task verify --epochs 1 --out embedding.pt",
    "enroll embedding.pt --data owner --out verifier.egm",
)
ARCHITECTURE = """from torch import nn
def Net(): return nn.Sequential(nn.Conv1d(12, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2))
"""


def network(int8):
    net = Net((12, 3), int8=int8)
    x = net.add(MaxPool(Window((2,), (2,), (1,), ((0, 0),))), net.conv(net.x, 4, (3,), bounds=RELU))
    x = net.add(Reduce("mean", (0,)), net.recurrent(Lstm(), x, 3))
    return net.model(net.add(Softmax(), net.dense(x, 2)))


def firmware():
    with toolchain.workspace({"a.c": "int count; int _start(void) { return count++; }"}) as folder:
        target = "-target", "thumb-freestanding-eabi", "-mcpu=cortex_m4"
        toolchain.run([toolchain.zig(), "cc", *target, "-Os", "-nostdlib", "a.c", "-o", "a.elf"], folder)
        return (folder / "a.elf").read_bytes()


def boosted(x, y):
    """The files of BOOSTED. The first feature is a category."""
    import lightgbm
    import xgboost
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = np.column_stack([y + 2 * (x[:, 0] > 0), x[:, 1:]])
    matrix = xgboost.DMatrix(x, y, feature_types=["c", "q", "q"], enable_categorical=True)
    first = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 2)
    second = lightgbm.LGBMClassifier(n_estimators=2, min_child_samples=2, min_data_per_group=2, verbose=-1, n_jobs=1)
    booster = second.fit(x, y, categorical_feature=[0]).booster_
    converted = convert_lightgbm(second, initial_types=[("x", FloatTensorType([None, 3]))]).SerializeToString()
    texts = booster.model_to_string().partition("feature_importances")[0], json.dumps(booster.dump_model())
    contents = first.save_raw("json"), first.save_raw("ubj"), *map(str.encode, texts), converted
    return dict(zip(BOOSTED, map(bytes, contents), strict=True))


def write_models(x, y):
    onnx_bytes, here = onnx.write(network(False), "net")["net.onnx"], Path.cwd()
    stateful = model_of(passes.optimize(random_stateful(1)[0]))
    svm = make_pipeline(StandardScaler(), SVC()).fit(x[:, 0], y)
    files = {
        "net.tflite": tflite.serialize(network(True))[0],
        "float.tflite": tflite.serialize(network(False))[0],
        "net.onnx": onnx_bytes,
        "net.egm": native.dump(network(True), here),
        "net.pt": pytorch.bundle(onnx_bytes, {}, to_model(onnx_bytes).with_spec(labels=("a", "b"))),
        "forest.skops": skops.io.dumps(RandomForestClassifier(2, max_depth=3, random_state=0).fit(x[:, 0], y)),
        "svm.skops": skops.io.dumps(svm),
        "window.egm": native.dump(taking((100, 6), outputs=8), here),
        "state.egm": native.dump(stateful, here),
        "state.onnx": onnx.write(stateful, "net")["net.onnx"],
        **boosted(x[:, 0], y),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    joblib.dump(svm, "svm.joblib")


def write_pytorch(x):
    """And the ONNX files that come from it, which hold no graph of ours."""
    Path("arch.py").write_text(ARCHITECTURE)
    torch.manual_seed(0)
    module, example = runpy.run_path("arch.py")["Net"]().eval(), (torch.from_numpy(x[:1]),)
    torch.export.save(torch.export.export(module, example), "net.pt2")
    torch.save(module.state_dict(), "weights.pth")
    with quietly():
        torch.jit.trace(module, example).save("script.pt")
        torch.onnx.export(module, example, "plain.onnx", dynamo=False, input_names=["x"])
        samples = iter([{"x": each[None]} for each in x])
        quantize_static("plain.onnx", "qdq.onnx", SimpleNamespace(get_next=lambda: next(samples, None)))
    beside = {"save_as_external_data": True, "location": "split.onnx.data", "size_threshold": 0}
    onnx_library.save(onnx_library.load("plain.onnx"), "split.onnx", **beside)


def write_keras():
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    front = keras.Input((12, 3)), layers.Conv1D(4, 3, activation="relu"), layers.BatchNormalization()
    model = keras.Sequential([*front, layers.GRU(3), layers.Dense(2, "softmax")])
    model.save("net.keras")
    model.save("net.h5")
    keras.Sequential([*front, layers.Flatten(), layers.Dense(2)]).export("saved", verbose=False)


def write_data():
    write_recordings(Path("walks"), people=1, sessions=1, seconds=5)
    write_recordings(Path("people"), people=8, sessions=2, seconds=12)
    write_recordings(Path("owner"), people=1, sessions=1, seconds=40)
    walk = Path("walks/syn1-walk-1.csv")
    for name in "sheet", "packed", "listed":
        Path(name).mkdir()
    pd.read_csv(walk, comment="#").to_excel("sheet/syn1-walk-1.xlsx", index=False)
    Path("packed/syn1-walk-1.csv.gz").write_bytes(gzip.compress(walk.read_bytes(), mtime=0))
    shutil.make_archive("walks", "zip", "walks")
    shutil.copy(walk, "listed/a.csv")
    Path("listed/manifest.csv").write_text("file,subject,session,activity\na.csv,syn1,1,walk\n")


def write_whole(folder):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 12, 3)).astype(np.float32), np.arange(40) % 2
    with contextlib.chdir(folder):
        np.savez("x.npz", x=x, y=y)
        write_models(x, y)
        write_pytorch(x)
        if find_spec("tensorflow"):
            write_keras()
        write_data()
        Path("app.elf").write_bytes(firmware())
        Path("edgegait.toml").write_bytes(GATES)
        shutil.copy(Path(__file__).parents[1] / "targets" / "nano33ble.toml", "board.toml")
        for command in OUR_OWN:
            assert (result := cli(*command.split())).exit_code == 0, result.output
        shutil.rmtree("people")  # Or each compile of a trained file would score it again.
    return folder
