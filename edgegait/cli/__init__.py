"""The command line. Each command is a module here, and imports what is heavy only when it runs."""

import pkgutil
from importlib import import_module
from typing import Any

import click

from edgegait import __version__
from edgegait.errors import EdgegaitError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in self.list_commands(ctx) else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgegaitError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="edgegait")
def main() -> None:
    """Compress trained models and compile them to tuned, measured Cortex-M4 code."""
