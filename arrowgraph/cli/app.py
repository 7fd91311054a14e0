"""The command group, and how errors reach a terminal."""

from importlib import import_module
from typing import Any

import click

from arrowgraph.cli import changes, commands, history
from arrowgraph.constants import VERSION
from arrowgraph.exceptions import ArrowGraphError

_COMMANDS: tuple[str, ...] = (
    "convert",
    "info",
    "sql",
    "report",
    "export",
    "verify",
    "compact",
    "index",
)
_COMMANDS += ("delete", "expire", "erase", "versions", "tag", "restore", "vacuum")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        found = (getattr(each, cmd_name, None) for each in (commands, changes, history))
        own = next(filter(None, found), None)
        return own or import_module(f"arrowgraph.cli.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ArrowGraphError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="arrowgraph")
def main() -> None:
    """Convert graphs to Parquet and DeepGNN binaries, and look at them with SQL."""
