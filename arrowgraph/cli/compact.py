"""`arrowgraph compact`."""

import click


@click.command("compact", short_help="Merge a dataset's appends.")
@click.argument("dataset")
@click.option("--partitions", type=int, metavar="N", help="Binary partitions. Default: as before.")
@click.option("--memory-limit", metavar="SIZE", help="For the whole run. Default: as before.")
def command(dataset: str, partitions: int | None, memory_limit: str | None) -> None:
    """Merge DATASET's small files, and bring each node's binary rows together again.

    Programs that have the dataset open must open it again afterwards.
    """
    from arrowgraph.dataset import open

    click.echo(open(dataset, memory_limit=memory_limit).compact(partitions=partitions))
