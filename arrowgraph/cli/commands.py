"""The commands that need few arguments. Each imports its work when it runs."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click


def comma_list(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[str] | None:
    """The items of an option that may be repeated, and may hold several: `A,B`."""
    return [name.strip() for value in given for name in value.split(",")] or None


def number_or_tag(
    context: click.Context, option: click.Parameter, text: str | None
) -> int | str | None:
    return int(text) if text and text.removeprefix("-").isdecimal() else text


version_option = click.option(
    "--version",
    metavar="N|TAG",
    callback=number_or_tag,
    help="The version with this number or tag.  [default: the newest]",
)
escape_formulas_option = click.option(
    "--escape-formulas",
    is_flag=True,
    help="In CSV, put ' before each cell that a spreadsheet would run.",
)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """The block's warnings go to standard error afterwards, without Python's source lines."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            for note in notes:
                click.echo(f"Note: {note.message}", err=True)


@click.command("info", short_help="Show what a dataset holds.")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
@version_option
def info(dataset: str, as_json: bool, version: int | str | None) -> None:
    """Show the counts, time span, schema and size of DATASET, or of a DeepGNN folder."""
    from arrowgraph.inspection.summary import summarize_folder

    summary = summarize_folder(dataset, version)
    click.echo(json.dumps(summary, indent=2) if as_json else str(summary))


@click.command("verify", short_help="Check a dataset for damage.")
@click.argument("dataset")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB; larger work spills to disk.")
@version_option
def verify(dataset: str, memory_limit: str | None, version: int | str | None) -> None:
    """Check DATASET's checksums, counts and order, and that its Parquet and binaries agree."""
    from arrowgraph.dataset import open

    click.echo(open(dataset, version=version, memory_limit=memory_limit).verify())


@click.command("compact", short_help="Merge a dataset's appends.")
@click.argument("dataset")
@click.option(
    "--partitions", type=int, metavar="N", help="Binary partitions.  [default: as before]"
)
@click.option("--memory-limit", metavar="SIZE", help="For the whole run.  [default: as before]")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress and no summary.")
def compact(dataset: str, partitions: int | None, memory_limit: str | None, quiet: bool) -> None:
    """Merge DATASET's small files, and bring each node's binary rows together again.

    It ends with a vacuum. Programs that have the dataset open keep their version.
    """
    from arrowgraph.dataset import open

    done = open(dataset, memory_limit=memory_limit).compact(
        partitions=partitions, progress=not quiet
    )
    if not quiet:
        click.echo(done)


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
@escape_formulas_option
@click.option("--overwrite", is_flag=True, help="Replace the file or dataset at DEST.")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB; larger work spills to disk.")
@version_option
def export(
    dataset: str,
    dest: str | None,
    output: str | None,
    columns: list[str] | None,
    version: int | str | None,
    **options: Any,
) -> None:
    """Write DATASET, or a part of it, to DEST under the original keys.

    \b
      arrowgraph export messages messages.avro
      arrowgraph export messages may.csv --where "month(timestamp) = 5"
      arrowgraph export messages trial --limit 10000
    """
    from arrowgraph.inspection.export import export as write
    from arrowgraph.inspection.wording import counted
    from arrowgraph.storage.snapshot import Snapshot

    target = dest or output
    if target is None or (dest and output):
        raise click.UsageError("Give the destination once: as DEST, or with --output.")
    names = None if columns is None else list(filter(None, columns))
    with warnings_as_notes():
        rows = write(Snapshot.open(dataset, version), target, columns=names, **options)
    noun = options["table"].removesuffix("s").replace("_", " ")
    click.echo(f"Wrote {counted(rows, noun)} to {target}")


def _shares(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not three numbers like 0.7,0.15,0.15.") from None


@click.command("report", short_help="Write a page of charts and checks.")
@click.argument("dataset")
@click.option("-o", "--output", type=click.Path(), default="report.html", show_default=True)
@click.option(
    "--split",
    metavar="TRAIN,VAL,TEST",
    callback=_shares,
    help="The shares that the checks assume.  [default: the saved split, or 0.7,0.15,0.15]",
)
@click.option("--node", metavar="KEY", help="Draw this node's neighbourhood.")
@click.option("--node-type", metavar="NAME", help="The type of --node, if several have its key.")
@click.option("--memory-limit", metavar="SIZE", help="Larger work spills to disk.  [default: 2GB]")
@click.option("--overwrite", is_flag=True, help="Replace the output even if it is no report.")
@version_option
def report(
    dataset: str,
    output: str,
    split: tuple[float, ...] | None,
    node: str | None,
    node_type: str | None,
    memory_limit: str | None,
    overwrite: bool,
    version: int | str | None,
) -> None:
    """Write one self-contained HTML page about DATASET, and print its warnings."""
    from rich.console import Console

    from arrowgraph.inspection.report import write_report
    from arrowgraph.inspection.wording import printable
    from arrowgraph.storage.snapshot import Snapshot

    if node_type is not None and node is None:
        raise click.UsageError("--node-type needs --node.")
    with Console(stderr=True).status("Opening") as status:
        headlines = write_report(
            Snapshot.open(dataset, version),
            output,
            memory_limit=memory_limit,
            split=split,
            node=node,
            node_type=node_type,
            overwrite=overwrite,
            on_step=status.update,
        )
    for headline in headlines:
        click.echo(f"warning: {printable(headline)}")
    click.echo(f"Wrote {output}")
