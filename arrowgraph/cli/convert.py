"""`arrowgraph convert`."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from arrowgraph.cli.commands import comma_list

_OPTIONAL_ROLES = ("time", "type", "weight", "removed_at", "sequence", "deleted")


def _pairs(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str] | None:
    pairs = [pair.partition("=") for pair in comma_list(context, option, given) or ()]
    if not all(slot and dtype for slot, _, dtype in pairs):
        raise click.BadParameter("write each as SLOT=DTYPE, like node.0=float32")
    return {slot: dtype for slot, _, dtype in pairs} or None


def _decoder(context: click.Context, option: click.Parameter, name: str | None) -> Any:
    if name is None:
        return None
    module, _, attribute = name.rpartition(":")
    sys.path.insert(0, os.getcwd())  # as under `python -m`, so that the user's own file is found
    try:
        found = getattr(
            import_module(module.removesuffix(".py") or "arrowgraph.decoders"), attribute
        )
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise click.BadParameter(
            f"cannot make {name} ({error}). Write module:Class for a class "
            "that takes no arguments, or module:name for an instance."
        ) from error


class _Convert(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter:  # given one path, click says that SOURCE is missing
            raise click.UsageError("Give the SOURCE to read, then the folder DEST.", ctx) from None


@click.command("convert", cls=_Convert, short_help="Make a dataset folder from files.")
@click.argument("source", nargs=-1, required=True)
@click.argument("dest")
@click.option("--src", metavar="COLUMN", help="The edge's source node.")
@click.option("--dst", metavar="COLUMN", help="The edge's destination node.")
@click.option("--time", metavar="COLUMN", help="The edge's time. Without one, the graph is static.")
@click.option("--type", metavar="COLUMN", help="The edge's type.")
@click.option("--weight", metavar="COLUMN", help="The edge's sampling weight.")
@click.option("--removed-at", metavar="COLUMN", help="When the edge ends.")
@click.option("--no-time", is_flag=True, help="Do not look for a time column.")
@click.option("--no-type", is_flag=True, help="Do not look for a type column.")
@click.option("--no-weight", is_flag=True, help="Do not look for a weight column.")
@click.option("--no-removed-at", is_flag=True, help="Do not look for a removed_at column.")
@click.option(
    "--features", metavar="A,B", multiple=True, callback=comma_list, help="Columns of edge_x."
)
@click.option(
    "--categorical",
    metavar="A,B",
    multiple=True,
    callback=comma_list,
    help="Columns to give codes.",
)
@click.option(
    "--time-unit", metavar="UNIT", help="Of numeric times: Y, M, W, D, h, m, s, ms, us or ns."
)
@click.option("--time-format", metavar="FORMAT", help="Of text times, like %d/%m/%Y.")
@click.option("--time-zone", metavar="ZONE", help="Of times without an offset.  [default: UTC]")
@click.option("--src-type", metavar="NAME", help="The sources' node type, with its own keys.")
@click.option("--dst-type", metavar="NAME", help="The destinations' node type.")
@click.option("--edge-type", metavar="NAME", help="One type for all edges.")
@click.option(
    "--ids", type=click.Choice(["keep", "dense"]), help="Keep keys as ids, or number them."
)
@click.option(
    "--names", metavar="A,B", multiple=True, callback=comma_list, help="For a file with no header."
)
@click.option("--header/--no-header", default=None, help="Whether the first row has names.")
@click.option("--delimiter", metavar="CHAR", help="One or more; or tab, or whitespace.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--encoding", metavar="NAME", help="Of a text file.")
@click.option("--skip-rows", type=int, metavar="N", help="Lines to skip at the top of each file.")
@click.option("--escape", metavar="CHAR", help="Makes the next quote or delimiter plain text.")
@click.option(
    "--comments/--no-comments", default=None, help="Whether #, % and // start comment lines."
)
@click.option("--ragged/--no-ragged", default=None, help="Whether rows may differ in length.")
@click.option(
    "--null-values", metavar="A,B", multiple=True, callback=comma_list, help="Texts for no value."
)
@click.option("--sheet", metavar="NAME", help="Of a workbook.  [default: the first]")
@click.option(
    "--node-rows/--no-node-rows", default=None, help="Whether a dst of -1 marks a node's record."
)
@click.option(
    "--decoder", metavar="MODULE:CLASS", callback=_decoder, help="Turns lines into records."
)
@click.option(
    "--dtypes", metavar="SLOT=DTYPE", multiple=True, callback=_pairs, help="Of a DeepGNN folder."
)
@click.option("--partitions", type=int, metavar="N", help="Binary partitions.  [default: 1]")
@click.option("--binary/--no-binary", default=True, help="Whether to write DeepGNN binaries.")
@click.option("--append", is_flag=True, help="Add to DEST, with the options that it was made with.")
@click.option("--upsert", is_flag=True, help="As --append, but rows replace those with their keys.")
@click.option("--row-key", metavar="COLUMN", help="Identifies an edge row.")
@click.option("--sequence", metavar="COLUMN", help="Of a key's rows, the highest value wins.")
@click.option("--deleted", metavar="SQL", help="The condition that marks a row as a delete.")
@click.option("--no-sequence", is_flag=True, help="Do not use the dataset's sequence column.")
@click.option("--no-deleted", is_flag=True, help="Do not use the dataset's --deleted.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in DEST.")
@click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"]),
    default="raise",
    show_default=True,
    help="Stop at a bad row, or set it aside.",
)
@click.option(
    "--memory-limit",
    metavar="SIZE",
    help="For the whole conversion.  [default: half the machine's]",
)
@click.option("--workers", type=int, metavar="N", help="Threads, or decoder processes.")
@click.option("--scheduler", "executor", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress and no summary.")
def command(source: tuple[str, ...], dest: str, quiet: bool, **options: Any) -> None:
    """Convert SOURCE files, globs or folders, or a TOML file of tables, into the dataset DEST.

    A COLUMN is a name, a dotted path or a 0-based position. What is left out is detected, and
    the summary shows the choice. A RelBench folder needs no options. Nodes, and several tables,
    need a TOML file as SOURCE:

    \b
      [[nodes]]
      source = "people.csv"
      key = "id"
      [[edges]]
      source = "calls/*.csv"
    """
    from arrowgraph.dataset import convert

    modes = [mode for mode in ("append", "upsert", "overwrite") if options.pop(mode)]
    if len(modes) > 1:
        raise click.UsageError(f"Give --{modes[0]} or --{modes[1]}, not both.")
    for role in _OPTIONAL_ROLES:
        if options.pop(f"no_{role}"):
            if options[role] is not None:
                raise click.UsageError(
                    "Give --{0} or --no-{0}, not both.".format(role.replace("_", "-"))
                )
            options[role] = False
    options |= {name: [] for name in ("features", "categorical") if options[name] == [""]}
    options["mode"] = modes[0] if modes else "create"
    convert(
        source[0] if len(source) == 1 else list(source),
        dest,
        progress=not quiet,
        **options,
    )
