"""How a command's process behaves: when its reader goes away, when it is told to stop, and how it collects garbage."""

import atexit
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


class Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that temporary folders and child processes go."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def _terminate(signal_number: int, _frame: object) -> None:
    raise Terminated(signal_number)


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays ignored. Only the main thread may set handlers."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, _terminate))
        yield


def collect_garbage_seldom() -> None:
    """Python's defaults spend a tenth of a short compile in looking through modules and plans that stay alive."""
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)


class _Pipe(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def outlive_closed_pipes() -> None:
    """Drop what nobody reads, as after `| head`, so that the work is finished and the exit status is its own."""
    for name in "stdout", "stderr":
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True))
