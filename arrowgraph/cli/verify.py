"""`arrowgraph verify`."""

import click


@click.command("verify", short_help="Check a dataset for damage.")
@click.argument("dataset")
@click.option("--memory-limit", metavar="SIZE", help="For DuckDB, which spills beyond it.")
def command(dataset: str, memory_limit: str | None) -> None:
    """Check DATASET's checksums, counts and order, and that its Parquet and binaries agree."""
    from arrowgraph.dataset import open

    click.echo(open(dataset, memory_limit=memory_limit).verify())
