"""`arrowgraph compact`."""

import click


@click.command("compact", short_help="Merge a dataset's appends.")
@click.argument("dataset")
@click.option(
    "--partitions", type=int, metavar="N", help="Binary partitions.  [default: as before]"
)
@click.option("--memory-limit", metavar="SIZE", help="For the whole run.  [default: as before]")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress and no summary.")
def command(dataset: str, partitions: int | None, memory_limit: str | None, quiet: bool) -> None:
    """Merge DATASET's small files, and bring each node's binary rows together again.

    Programs that have the dataset open must open it again afterwards.
    """
    from arrowgraph.dataset import open

    done = open(dataset, memory_limit=memory_limit).compact(
        partitions=partitions, progress=not quiet
    )
    if not quiet:
        click.echo(done)
