"""A time budget, with its progress bar."""

import math
import time
from typing import Self

from rich.console import Console
from rich.progress import Progress


class Clock:
    """Counts planned seconds for the bar, and real ones against the limit.

    Real seconds are this thread's processor time, so a busy machine does not change what a seed gives.
    """

    def __init__(self, title: str, planned_seconds: float, limit_seconds: float = math.inf) -> None:
        console = Console(stderr=True)
        self._progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task(title, total=planned_seconds)
        self.planned_seconds, self.cut_short = planned_seconds, False
        self._end = time.thread_time() + limit_seconds

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    @property
    def is_out(self) -> bool:
        self.cut_short = time.thread_time() >= self._end
        return self.cut_short

    def advance(self, planned_seconds: float) -> None:
        self._progress.advance(self._task, planned_seconds)
