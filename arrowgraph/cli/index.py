"""`arrowgraph index`."""

import click

from arrowgraph.cli.commands import comma_list, version_option


def _columns(name: str, use: str) -> click.Option:
    text = f"{use}, as in ds.graph({name}=)."
    return click.Option([f"--{name}"], multiple=True, callback=comma_list, metavar="A,B", help=text)


@click.command(
    "index",
    short_help="Build, measure or clear a dataset's index.",
    params=[
        _columns("features", "The edge features"),
        _columns("label", "The edge labels"),
        _columns("columns", "More columns"),
    ],
)
@click.argument("dataset")
@click.option("--relations", is_flag=True, help="Also for directed= and edge_types=.")
@click.option("--pairs", is_flag=True, help="Also for negatives that exclude true edges.")
@click.option("--weighted", is_flag=True, help="Also for sampling by weight.")
@click.option("--memory-limit", metavar="SIZE", help="For the build.  [default: the conversion's]")
@click.option("--size", "only_size", is_flag=True, help="Build nothing.")
@click.option("--clear", is_flag=True, help="Remove all that no running program reads.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress and no summary.")
@version_option
def command(
    dataset: str,
    features: list[str] | None,
    label: list[str] | None,
    columns: list[str] | None,
    relations: bool,
    pairs: bool,
    weighted: bool,
    memory_limit: str | None,
    only_size: bool,
    clear: bool,
    quiet: bool,
    version: int | str | None,
) -> None:
    """Build the index that loaders of DATASET would build on first use, and show its size."""
    from arrowgraph.core.opening import build_index, open_graph
    from arrowgraph.index.folder import IndexFolder
    from arrowgraph.storage.key_index import KeyIndex
    from arrowgraph.storage.sizes import format_size
    from arrowgraph.storage.snapshot import Snapshot

    snapshot = Snapshot.open(dataset, version).with_memory_limit(memory_limit)
    index = IndexFolder(snapshot)
    if clear:
        index.clear()
    elif not only_size:
        graph = open_graph(
            snapshot, features=features, label=label, columns=columns or (), progress=not quiet
        )
        build_index(graph, relations=relations, pairs=pairs, weighted=weighted)
        KeyIndex(snapshot).build()
    if quiet:
        return
    sizes = {folder: size for folder, size in index.sizes().items() if size}
    edges = max(snapshot.meta.tables["edges"].rows, 1)
    for folder, size in sizes.items():
        click.echo(f"{folder}: {format_size(size)}, {size / edges:,.0f} bytes an edge")
    if not sizes:
        click.echo(f"{dataset} has no index.")
    elif clear:
        click.echo(
            "That is left, because a running program reads it, another host has lately, or "
            "the folder is read-only."
        )
