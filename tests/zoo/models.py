"""Tiny model files, and the command line."""

import pickle
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from edgegait.backends import onnx, tflite
from edgegait.cli import main
from edgegait.frontends import native
from edgegait.ir import evaluate
from edgegait.ops.normalization import Softmax
from tests.graphs import Net


def save(path, units=8, seed=0, softmax=False, int8=True, layer="hidden", **fields):
    """Two dense layers, in the format that the suffix names."""
    path, net = Path(path), Net((16,), seed, int8)
    scores = net.dense(net.dense(net.x, units, name=layer), 3, name="head")
    model = net.model(net.add(Softmax(), scores, name="chances") if softmax else scores, **fields)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".egm":
        path.write_bytes(native.dump(model, path.parent))
    else:
        path.write_bytes({".tflite": tflite, ".onnx": onnx}[path.suffix].write(model, "net")[f"net{path.suffix}"])
    return model


def save_data(path, model, wrong_share=0.0):
    x = np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32)
    y = evaluate(model.graph, x).argmax(1)
    y[: round(wrong_share * len(y))] += 1
    np.savez(path, x=x, y=y % 3)


def save_pickle(path, code):
    """One that runs this Python when it is opened."""

    class Payload:
        def __reduce__(self):
            return exec, (code, {})

    Path(path).write_bytes(pickle.dumps(Payload()))


def edgegait(*arguments):
    command, *others = map(str, arguments)
    return CliRunner().invoke(main, [command, "--jobs", "1", *others], catch_exceptions=False)


def tree(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
