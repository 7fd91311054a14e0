"""`arrowgraph export`."""

import warnings
from typing import Any

import click

from arrowgraph.cli.options import comma_list


@click.command("export", short_help="Write edges to a file or a smaller dataset.")
@click.argument("dataset")
@click.argument("dest", type=click.Path(), required=False)
@click.option("-o", "--output", type=click.Path(), help="The same as DEST.")
@click.option("--where", metavar="SQL", help="Only the edges that pass this predicate.")
@click.option(
    "--limit", type=click.IntRange(0), metavar="N", help="Only the first so many, in time order."
)
@click.option(
    "--format",
    type=click.Choice(["avro", "csv", "jsonl", "parquet", "dataset"]),
    help="[default: what DEST ends in; without a suffix, dataset]",
)
@click.option(
    "--table",
    type=click.Choice(["edges", "nodes", "node_events", "node_labels"]),
    default="edges",
    show_default=True,
    help="The table that a file gets.",
)
@click.option(
    "--columns",
    metavar="A,B",
    multiple=True,
    callback=comma_list,
    help="Which of your own columns.  [default: all]",
)
@click.option("--timestamps", is_flag=True, help="Write times as UTC timestamps, not as ticks.")
@click.option("--overwrite", is_flag=True, help="Replace the file or dataset at DEST.")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB; larger work spills to disk.")
def command(
    dataset: str, dest: str | None, output: str | None, columns: list[str] | None, **options: Any
) -> None:
    """Write DATASET, or a part of it, to DEST under the original keys.

    \b
      arrowgraph export messages messages.avro
      arrowgraph export messages may.csv --where "month(timestamp) = 5"
      arrowgraph export messages trial --limit 10000
    """
    from arrowgraph.inspection.export import export
    from arrowgraph.inspection.wording import counted
    from arrowgraph.storage.snapshot import Snapshot

    target = dest or output
    if target is None or (dest and output):
        raise click.UsageError("Give the destination once: as DEST, or with --output.")
    names = None if columns is None else list(filter(None, columns))
    with warnings.catch_warnings(record=True) as notes:
        rows = export(Snapshot.open(dataset), target, columns=names, **options)
    for note in notes:
        click.echo(f"Note: {note.message}", err=True)
    noun = options["table"].removesuffix("s").replace("_", " ")
    click.echo(f"Wrote {counted(rows, noun)} to {target}")
