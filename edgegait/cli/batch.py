"""`edgegait batch`."""

from pathlib import Path
from typing import Any

import click

from edgegait.cli._options import compile_options
from edgegait.cli._runner import runner_options


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--out", type=Path, default="build/batch", metavar="DIR", help="For the results.  [default: build/batch]")
@click.option("--target", "targets", multiple=True, metavar="LIST", help="Boards or files.  [default: nano33ble]")
@click.option("--quant", "quants", multiple=True, metavar="LIST", help="Of none, ptq, qat.  [default: ptq]")
@compile_options(without={"target", "quant"})
@click.option("--json", "as_json", is_flag=True, help="Print the summary's record, and nothing else.")
@runner_options
def command(paths: tuple[str, ...], out: Path, as_json: bool, **options: Any) -> None:
    """Compile many models, for several targets and quantizations, and compare them.

    Each PATH is a model, a folder or a glob. Exits with the highest status among the compiles.
    """
    from rich.console import Console

    from edgegait.report import terminal
    from edgegait.zoo import summary
    from edgegait.zoo.batch import batch

    result = batch(paths, out, **options)
    if as_json:
        click.echo(result.to_json().encode(), nl=False)
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 200  # A log has no edge to fold at.
        console.print(terminal.table(summary.table(result)))
        for problem in summary.problems(result):
            click.echo(f"\n{problem}")
        click.echo(f"\n{result.sentence} {sum(row.cached for row in result.rows):,} came from the cache.")
        click.echo(f"The table and plots are in {click.format_filename(out / 'batch.html')}")
    click.get_current_context().exit(result.exit_status)
