"""`edgegait check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgegait.cli._runner import runner_options
from edgegait.errors import InputError
from edgegait.files import write_all

if TYPE_CHECKING:
    from edgegait.zoo.gates.check import Result

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--config", type=_FILE, help="The gates.  [default: edgegait.toml, or pyproject.toml]")
@click.option("--baseline", type=_FILE, help="The accepted costs.  [default: edgegait-baseline.json, beside them]")
@click.option("--update-baseline", is_flag=True, help="Accept today's costs, if the budgets are met.")
@click.option("--junit", type=_FILE, help="Write JUnit XML here.")
@click.option(
    "--summary", type=_FILE, envvar="GITHUB_STEP_SUMMARY", help="Append Markdown here.  [default: the GitHub step's]"
)
@click.option("--out", type=Path, metavar="DIR", help="Keep each model's code and report here.")
@click.option("--json", "as_json", is_flag=True, help="Print the result's record, and nothing else.")
@runner_options
def command(junit: Path | None, summary: Path | None, as_json: bool, **options: Any) -> None:
    """Hold each model to its budgets, and to the costs in a committed baseline.

    Exits with 0 if every gate passes; 1 if one fails; 2 if one cannot be evaluated; 3 if a compile crashed.
    """
    from edgegait.zoo.gates import render
    from edgegait.zoo.gates.check import Result, check

    try:
        result = check(**options)
    except InputError as error:
        _write(Result.of_error(error), junit, summary)  # Or an earlier run's file would pass for this one's.
        raise
    click.echo(result.model_dump_json(indent=2).encode() if as_json else render.text(result))
    _write(result, junit, summary)
    click.get_current_context().exit(result.exit_status)


def _write(result: "Result", junit: Path | None, summary: Path | None) -> None:
    from edgegait.zoo.gates import render

    if junit:
        write_all({junit: render.junit(result)})
    if summary:
        try:
            summary.parent.mkdir(parents=True, exist_ok=True)
            with summary.open("ab") as file:
                file.write(f"\n{render.step_summary(result)}".encode())
        except OSError as error:
            raise InputError(f"cannot write {summary}: {error.strerror}") from error
