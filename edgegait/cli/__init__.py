"""The command line. Each command is a module here, and imports what is heavy only when it runs."""

import io
import os
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from edgegait import __version__
from edgegait.cli._process import Terminated, collect_garbage_seldom, outlive_closed_pipes, unwinding_on_termination
from edgegait.errors import CheckError, EdgegaitError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in self.list_commands(ctx) else None

    def main(self, *args: Any, **options: Any) -> Any:
        outlive_closed_pipes()
        collect_garbage_seldom()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with unwinding_on_termination():
                return super().invoke(ctx)
        except EdgegaitError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except Terminated as stop:
            ctx.exit(stop.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if os.environ.get("EDGEGAIT_DEBUG"):
                raise
            # Python's own exit status, 1, would read as a verdict on the model.
            click.echo(f"Internal error: {error!r}. Set EDGEGAIT_DEBUG=1 to see where.", err=True)
            ctx.exit(CheckError.exit_status)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="edgegait")
def main() -> None:
    """Compress trained models and compile them to tuned, measured Cortex-M code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot hold every label.
