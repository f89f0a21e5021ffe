"""Running a TFLite file. Each run of `steps` samples starts from the file's initial state.

A bad file can crash or hang either runtime, so both run in a child process with a time limit. `x` is an array of
samples, or one for each input. Results are one array for each tensor asked for by index, or else for each output.
"""

import importlib.util
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from edgegait.errors import CheckError
from edgegait.files import temporary_folder

Inputs = np.ndarray | Sequence[np.ndarray]

_START_LIMIT_S = 120
_SAMPLE_LIMIT_S = 0.2
_AMPLE_ARENA_BYTES = 1 << 28  # Pages that are never touched cost nothing.
_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("tflite_child.py")))


class _Child:
    """Starts with its first job, and again after one that failed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, title: str, call: tuple, limit_s: float) -> list[np.ndarray]:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = process = self._process or subprocess.Popen(_COMMAND, stdin=pipe, stdout=pipe, stderr=nowhere)
        assert process.stdin and process.stdout
        with temporary_folder() as folder:
            log, timer = folder / "log", threading.Timer(limit_s, process.kill)
            deadline = time.monotonic() + limit_s
            log.touch()
            timer.start()
            try:
                pickle.dump((log, *call), process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
                if time.monotonic() >= deadline:
                    raise CheckError(f"{title} did not finish running the file in {limit_s:.0f} s") from None
                lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
                said = [line for line in lines if line and not line.startswith((" ", "Traceback"))]
                raise CheckError(f"{title} cannot run the file: {' '.join(said[:3]) or 'it crashed'}") from None
            finally:
                timer.cancel()

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process as process:
                process.kill()
        self._process = None


_SHARED: ContextVar[_Child | None] = ContextVar("child", default=None)


@contextmanager
def sharing_a_child() -> Iterator[None]:
    """The runs within use one process, since starting it takes longer than most of them."""
    with closing(_Child()) as child:
        token = _SHARED.set(child)
        try:
            yield
        finally:
            _SHARED.reset(token)


def has_micro() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def micro(
    content: bytes, x: Inputs, tensors: tuple[int, ...] = (), arena_bytes: int = _AMPLE_ARENA_BYTES, steps: int = 1
) -> list[np.ndarray]:
    return _in_child("TFLite Micro", "micro", content, x, tensors, steps, arena_bytes)


def litert(content: bytes, x: Inputs, tensors: tuple[int, ...] = (), steps: int = 1) -> list[np.ndarray]:
    return _in_child("LiteRT", "litert", content, x, tensors, steps)


def _in_child(title: str, runtime: str, content: bytes, x: Inputs, *options: object) -> list[np.ndarray]:
    inputs, shared = [x] if isinstance(x, np.ndarray) else list(x), _SHARED.get()
    with nullcontext(shared) if shared else closing(_Child()) as child:
        return child.run(title, (runtime, content, inputs, *options), _START_LIMIT_S + _SAMPLE_LIMIT_S * len(inputs[0]))
