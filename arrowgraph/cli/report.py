"""`arrowgraph report`."""

import click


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
def command(
    dataset: str,
    output: str,
    split: tuple[float, ...] | None,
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

    if node_type is not None and node is None:
        raise click.UsageError("--node-type needs --node.")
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
