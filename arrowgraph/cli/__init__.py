"""The `arrowgraph` command."""

from arrowgraph.cli.app import main

__all__ = ["main"]
