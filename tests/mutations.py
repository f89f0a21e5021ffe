"""Seeded damage to each kind of input file. Every run must end in a checked result or a clear message.

Each run is a fork of a process that has imported what the command needs, but has never run it. This module loads
little itself, since a small process forks faster.
"""

import contextlib
import gc
import io
import multiprocessing
import os
import re
import resource
import shutil
import signal
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from edgegait.cli import main
from edgegait.files import write_all
from edgegait.zoo import fingerprints

SECONDS, MEMORY_BYTES = 120, 6 << 30
COMPILE = "compile --out out"
FLOAT_C = f"{COMPILE} --quant none --format c"
BOOSTED = "xgboost.json", "xgboost.ubj", "lightgbm.txt", "lightgbm.json", "trees.onnx"
KERAS = {
    "net.keras": f"{FLOAT_C} net.keras",
    "net.h5": f"{FLOAT_C} net.h5",
    "saved/saved_model.pb": f"{FLOAT_C} saved",
    "saved/variables/variables.index": f"{FLOAT_C} saved",
}
# The file that is damaged, and the command that reads it.
COMMANDS = {
    "net.tflite": f"{COMPILE} net.tflite",
    "float.tflite": f"{COMPILE} float.tflite --data x.npz --format c",
    "net.onnx": f"{COMPILE} net.onnx --data x.npz",
    "plain.onnx": f"{COMPILE} plain.onnx --data x.npz --format c",
    "qdq.onnx": f"{COMPILE} qdq.onnx --format c",
    "split.onnx.data": f"{FLOAT_C} split.onnx",
    "state.onnx": f"{FLOAT_C} state.onnx",
    "net.egm": f"{COMPILE} net.egm",
    "state.egm": f"{FLOAT_C} state.egm",
    "verifier.egm": f"{COMPILE} verifier.egm --format c",
    **{name: f"{COMPILE} {name} --format c" for name in BOOSTED},
    "x.npz": f"{COMPILE} net.onnx --data x.npz --format c",
    "app.elf": f"{COMPILE} net.egm --firmware app.elf --format c",
    "board.toml": f"{COMPILE} net.egm --target board.toml --format c",
    "built/.edgegait.json": "compile net.egm --format c --out built",
    "built/report.json": "measure built --port host",
    "edgegait.toml": "check",
    "edgegait-baseline.json": "check",
    ".edgegait_cache/*.zip": "check",
    "walks/syn1-walk-1.csv": "data walks --out windows.npz",
    "sheet/syn1-walk-1.xlsx": "data sheet",
    "packed/syn1-walk-1.csv.gz": "data packed",
    "walks.zip": "data walks.zip",
    "listed/manifest.csv": "data listed",
    "forest.skops": f"{COMPILE} forest.skops",
    "svm.skops": f"{COMPILE} svm.skops",
    "svm.joblib": f"{COMPILE} svm.joblib --trust --format c",
    "trained.skops": f"{COMPILE} trained.skops --format c",
    "exported.npz": f"{COMPILE} window.egm --data exported.npz --format c",
    "net.pt": f"{COMPILE} net.pt --data x.npz",
    "embedding.pt": "enroll embedding.pt --data owner --out owner.egm",
    "net.pt2": f"{FLOAT_C} net.pt2",
    "weights.pth": f"{FLOAT_C} weights.pth --arch arch.py:Net --input-shape 12,3",
    "script.pt": f"{FLOAT_C} script.pt --trust --input-shape 12,3",
    **KERAS,
}
_RESULTS = "out", "windows.npz", "owner.egm"
_CACHE = ".edgegait_cache"
ODD_VALUES = [
    b"",
    b"0",
    b"-1",
    b"1e999",
    b"nan",
    b"99999999999999999999",
    b"0.0000001",
    b"[]",
    b'"x"',
    b"null",
    b"true",
]


def mutated(content, rng):
    """An archive is damaged inside one member, so that its checksums still hold."""
    if zipfile.is_zipfile(io.BytesIO(content)) and rng.random() < 0.9:
        with zipfile.ZipFile(io.BytesIO(content)) as given, zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
            sizes = np.sqrt([member.file_size for member in given.infolist()])
            victim = rng.choice(given.namelist(), p=sizes / sizes.sum())
            for name in given.namelist():
                archive.writestr(name, mutated(given.read(name), rng) if name == victim else given.read(name))
        return copy.getvalue()
    numbers = list(re.finditer(rb"-?\d+(\.\d+)?", content))
    if numbers and b"\0" not in content and rng.random() < 0.7:
        number = numbers[rng.integers(len(numbers))]
        return content[: number.start()] + ODD_VALUES[rng.integers(len(ODD_VALUES))] + content[number.end() :]
    at, kind = rng.integers(len(content)), rng.random()
    if kind < 0.1:
        return content[:at]
    new = rng.bytes(1) if kind < 0.6 else [b"\0", b"\1", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"][rng.integers(4)]
    return content[:at] + new + content[at + len(new) :]


def _attempt(folder, command, lists_modules):
    """In a child process. Only running out of memory is limited: runtimes reserve far more than they touch."""
    os.setsid()
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    result = CliRunner().invoke(main, command.split())
    crashed = not isinstance(result.exception, SystemExit | None)
    status = "crash" if crashed or "Traceback" in result.output else result.exit_code
    Path("outcome").write_text(f"{status} {result.output[-600:]}", encoding="utf-8", errors="replace")
    if lists_modules:
        Path("modules").write_text("\n".join(sys.modules))


def _outcome(folder, command, lists_modules=False):
    """The exit status, or else what went wrong."""
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=(folder, command, lists_modules))
    child.start()
    child.join(SECONDS)
    ending = "hung" if child.is_alive() else f"died: {child.exitcode}"
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.join()
    text = (folder / "outcome").read_text("utf-8") if (folder / "outcome").exists() else ending
    if not re.match(r"[012] .*\w", text, re.DOTALL):
        return text
    has_written = any((folder / name).exists() for name in _RESULTS)
    return f"wrote files despite: {text}" if text[0] == "2" and has_written else int(text[0])


def _warm_up(whole, folder, command):
    """Check that the command accepts the undamaged files, and import what it did. Returns what it cached."""
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # As the Keras front end does before it loads TensorFlow.
    fingerprints.of_tools()
    shutil.copytree(whole, folder)
    if (status := _outcome(folder, command, lists_modules=True)) != 0:
        raise RuntimeError(f"`{command}` fails on undamaged files: {status}")
    for module in (folder / "modules").read_text().split():
        with contextlib.suppress(ImportError):  # Some are made at run time.
            import_module(module)
    gc.freeze()
    cached = {path.relative_to(folder): path.read_bytes() for path in folder.glob(f"{_CACHE}/*.zip")}
    shutil.rmtree(folder)
    return cached


def outcomes(whole, folder, file, seeds):
    """For each seed, that of one mutation. Run this in one of `workers`."""
    cached, found = _warm_up(whole, folder, COMMANDS[file]), []
    for seed in seeds:
        shutil.copytree(whole, folder)
        write_all({folder / path: content for path, content in cached.items()})
        (victim,) = folder.glob(file)
        victim.write_bytes(mutated(victim.read_bytes(), np.random.default_rng([seed, *file.encode()])))
        found.append(_outcome(folder, COMMANDS[file]))
        shutil.rmtree(folder)
    return found


def workers(count, **options):
    """New processes, which have started no library's threads, and so may fork."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), **options)
