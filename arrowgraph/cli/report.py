"""`arrowgraph report`."""

from pathlib import Path

import click


def _shares(context: click.Context, option: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not three numbers like 0.7,0.15,0.15.") from None


@click.command("report", short_help="Write a page of charts and checks.")
@click.argument("dataset", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), default="report.html", show_default=True
)
@click.option(
    "--split",
    metavar="TRAIN,VAL,TEST",
    default="0.7,0.15,0.15",
    show_default=True,
    callback=_shares,
    help="The shares that the checks assume.",
)
@click.option("--node", metavar="KEY", help="Draw this node's neighbourhood.")
@click.option("--node-type", metavar="NAME", help="The type of --node, if several have its key.")
@click.option("--memory-limit", metavar="SIZE", help="Larger work spills to disk.  [default: 2GB]")
@click.option("--overwrite", is_flag=True, help="Replace the output even if it is no report.")
def command(
    dataset: Path,
    output: Path,
    split: tuple[float, ...],
    node: str | None,
    node_type: str | None,
    memory_limit: str | None,
    overwrite: bool,
) -> None:
    """Write one self-contained HTML page about DATASET, and print its warnings."""
    from rich.console import Console

    from arrowgraph.inspection.report import write_report
    from arrowgraph.inspection.wording import printable
    from arrowgraph.storage.snapshot import Snapshot

    with Console(stderr=True).status("Opening") as status:
        warnings = write_report(
            Snapshot.open(dataset),
            output,
            memory_limit=memory_limit,
            split=split,
            node=node,
            node_type=node_type,
            overwrite=overwrite,
            on_step=status.update,
        )
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}")
    click.echo(f"Wrote {output}")
