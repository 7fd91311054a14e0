"""`arrowgraph info`."""

import json

import click


@click.command("info", short_help="Show what a dataset holds.")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def command(dataset: str, as_json: bool) -> None:
    """Show the counts, time span, schema and size of DATASET, or of a DeepGNN folder."""
    from arrowgraph.inspection.folder_summary import summarize_folder

    summary = summarize_folder(dataset)
    click.echo(json.dumps(summary, indent=2) if as_json else str(summary))
