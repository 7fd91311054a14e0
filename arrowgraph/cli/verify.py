"""`arrowgraph verify`."""

import click


@click.command("verify", short_help="Check a dataset for damage.")
@click.argument("dataset")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB; larger work spills to disk.")
def command(dataset: str, memory_limit: str | None) -> None:
    """Check DATASET's checksums, counts and order, and that its Parquet and binaries agree."""
    from arrowgraph.dataset import open

    click.echo(open(dataset, memory_limit=memory_limit).verify())
