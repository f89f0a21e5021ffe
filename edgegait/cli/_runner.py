"""How `batch` and `check` run their compiles."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

_OPTIONS = (
    click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Compiles at once.  [default: all cores]"),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 1e6, min_open=True),
        default=900,
        metavar="SECONDS",
        help="For each compile, beyond the time of --fit.  [default: 900]",
    ),
    click.option(
        "--cache",
        type=click.Path(file_okay=False, path_type=Path),
        default=".edgegait_cache",
        envvar="EDGEGAIT_CACHE",
        help="For earlier results.  [default: $EDGEGAIT_CACHE, or .edgegait_cache]",
    ),
    click.option("--no-cache", is_flag=True, help="Compile everything, and keep nothing."),
    click.option("--scheduler", metavar="ADDRESS", help="Compile on this Dask cluster."),
)


def runner_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command receives them as one `runner`."""

    @wraps(command)
    def with_runner(jobs: int, timeout: float, cache: Path, no_cache: bool, scheduler: str, **others: Any) -> Any:
        from edgegait.zoo.runner import Runner

        return command(runner=Runner(None if no_cache else cache, jobs, timeout, scheduler), **others)

    for option in reversed(_OPTIONS):
        with_runner = option(with_runner)
    return with_runner
