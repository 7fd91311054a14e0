"""The commands that take rows out of a dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from arrowgraph.cli.commands import comma_list

if TYPE_CHECKING:
    from arrowgraph.dataset import Dataset


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    limit = click.option(
        "--memory-limit", metavar="SIZE", help="For the whole run.  [default: as before]"
    )
    quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress and no summary.")
    return limit(quiet(command))


@click.command("delete", short_help="Commit a version without some rows.")
@click.argument("dataset")
@click.argument("condition", required=False)
@click.option("--where", metavar="SQL", help="The same as CONDITION.")
@click.option(
    "--table",
    type=click.Choice(["edges", "nodes", "node_events", "node_labels"]),
    default="edges",
    show_default=True,
    help="A node takes its edges, events and labels with it.",
)
@_shared_options
def delete(condition: str | None, where: str | None, table: Any, **options: Any) -> None:
    """Delete the rows of DATASET that pass an SQL CONDITION. Earlier versions keep them.

    \b
      arrowgraph delete payments "amount < 0"
      arrowgraph delete payments "key = 'test'" --table nodes
    """
    if (condition is None) == (where is None):
        raise click.UsageError("Give the condition once: as CONDITION, or with --where.")
    _run(lambda ds, bar: ds.delete(condition or where or "", table, progress=bar), **options)


@click.command("expire", short_help="Commit a version without older events.")
@click.argument("dataset")
@click.argument("time", required=False)
@click.option("--before", metavar="TIME", help="The same as TIME.")
@_shared_options
def expire(time: str | None, before: str | None, **options: Any) -> None:
    """Delete the edges, events and labels of DATASET that are earlier than TIME.

    TIME is a number of ticks, or like 2024-01-31 or 2024-01-31T12:00:00Z. The nodes stay, each with
    its last event before then.
    """
    if (time is None) == (before is None):
        raise click.UsageError("Give the time once: as TIME, or with --before.")
    text = time or before or ""
    moment = int(text) if text.removeprefix("-").isdecimal() else text
    _run(lambda ds, bar: ds.expire(moment, progress=bar), **options)


@click.command("erase", short_help="Take nodes out of every version, for good.")
@click.argument("dataset")
@click.argument("keys", nargs=-1)
@click.option(
    "--keys-from",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A UTF-8 file with one key a line.",
)
@click.option("--type", "node_type", metavar="NAME", help="If each node type has its own keys.")
@click.option(
    "--cascade",
    metavar="A,B",
    multiple=True,
    callback=comma_list,
    help="Also erase their neighbours over these edge types.",
)
@_shared_options
def erase(
    keys: tuple[str, ...],
    keys_from: Path | None,
    node_type: str | None,
    cascade: list[str] | None,
    **options: Any,
) -> None:
    """Erase the nodes with KEYS, and their edges, events and labels, from every file of DATASET.

    It cannot be undone. Source files, exports and other machines' caches are out of its reach.
    """
    try:
        lines = keys_from.read_text("utf-8-sig").split("\n") if keys_from else []
    except (OSError, UnicodeError) as error:
        raise click.FileError(str(keys_from), str(error)) from error
    if not (listed := [*keys, *filter(None, lines)]):
        raise click.UsageError("Give the KEYS to erase, or --keys-from.")
    _run(lambda ds, bar: ds.erase(listed, node_type, cascade or (), progress=bar), **options)


def _run(
    change: Callable[["Dataset", bool], "Dataset"],
    dataset: str,
    memory_limit: str | None,
    quiet: bool,
) -> None:
    from arrowgraph.dataset import open

    before = open(dataset, memory_limit=memory_limit)
    after = change(before, not quiet)
    if not quiet and after.version != before.version:
        click.echo(f"Edges: {before.num_edges:,} before, {after.num_edges:,} now.")
        click.echo(f"Nodes: {before.num_nodes:,} before, {after.num_nodes:,} now.")
        click.echo(after)
