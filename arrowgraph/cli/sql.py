"""`arrowgraph sql`, and handing over to DuckDB's own shell."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from arrowgraph.cli.commands import escape_formulas_option, version_option, warnings_as_notes
from arrowgraph.exceptions import ArgumentError, InputError, MissingDependencyError, WriteError
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.sql import quote_text, with_plain_uris

if TYPE_CHECKING:
    from collections.abc import Iterator

    from duckdb import DuckDBPyConnection, DuckDBPyRelation

    from arrowgraph.cli.printing import Writer

_FILE_FORMATS = ("csv", "json", "jsonl", "parquet")


@click.command("sql", short_help="Query a dataset with SQL.")
@click.argument("dataset")
@click.argument("query", required=False)
@click.option("-f", "--file", type=click.File("rb"), help="Read the query from this file.")
@click.option(
    "--format",
    type=click.Choice(["table", *_FILE_FORMATS]),
    help="[default: table, or what the name of --output ends in]",
)
@click.option("-o", "--output", type=click.Path(), help="Write the result here.")
@click.option("--overwrite", is_flag=True, help="Let --output replace a file.")
@escape_formulas_option
@click.option(
    "--max-rows",
    type=click.IntRange(0, 10_000),
    metavar="N",
    help="Rows of a table; 0 for all.  [default: 40 in a terminal, all in a pipe]",
)
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB; larger work spills to disk.")
@click.option("--print-views", is_flag=True, help="Print the SQL of the views and macros.")
@version_option
def command(
    dataset: str,
    query: str | None,
    file: BinaryIO | None,
    format: str | None,
    output: str | None,
    overwrite: bool,
    escape_formulas: bool,
    max_rows: int | None,
    memory_limit: str | None,
    print_views: bool,
    version: int | str | None,
) -> None:
    """Run QUERY on DATASET. Without one, read standard input or start DuckDB's shell.

    \b
    Views:   edges, nodes, degrees (and node_events, node_labels, rejects, if any);
             node.TYPE and edge.RELATION, with your own columns
    Macros:  neighbors(node), recent_neighbors(node, before, k), k_hop(node, hops),
             reach(node, start, end), components(), pagerank(),
             snapshot(t), nodes_at(t), activity(width)
    """
    from arrowgraph.inspection.output import check_escaping, write_rows
    from arrowgraph.inspection.queries import connected
    from arrowgraph.storage.macros import all_statements
    from arrowgraph.storage.snapshot import Snapshot

    if (query is not None) + (file is not None) + print_views > 1:
        raise click.UsageError("Give only one of QUERY, --file and --print-views.")
    if print_views and (output or format):
        raise click.UsageError("--print-views prints SQL, and takes no --output or --format.")
    format = _chosen_format(format, output)
    check_escaping(format, escape_formulas)
    snapshot = Snapshot.open(dataset, version)
    if print_views:
        click.echo(script(all_statements(snapshot)), nl=False)
        return
    if query is None and file is None and sys.stdin.isatty():
        if output or format != "table":
            raise click.UsageError("--output and --format need a query.")
        sys.exit(run_shell(all_statements(snapshot), memory_limit))
    if query is None or query == "-":
        query = _read(file or sys.stdin.buffer)
    with connected(snapshot, memory_limit) as connection, warnings_as_notes():
        write = partial(write_rows, connection, format=format, escape_formulas=escape_formulas)
        if output:
            _write(_results(connection, query), write, output, overwrite)
        else:
            _print(_results(connection, query), None if format == "table" else write, max_rows)


def _chosen_format(format: str | None, output: str | None) -> str:
    from arrowgraph.inspection.output import check_compression, format_of

    if output is None:
        if format == "parquet":
            raise click.UsageError("--format parquet needs --output FILE.")
        return format or "table"
    format = format or format_of(Path(output), _FILE_FORMATS)
    if format is None or format == "table":
        raise click.UsageError(
            f"--output writes {', '.join(_FILE_FORMATS)}. End the name in one, or give --format."
        )
    check_compression(Path(output), format)
    return format


def _read(file: BinaryIO) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The query in {file.name} is not UTF-8 text: {error}.") from None


def _results(connection: DuckDBPyConnection, query: str) -> Iterator[DuckDBPyRelation]:
    """Run the statements one by one, and give the rows of those that ask something."""
    statements = connection.extract_statements(query)
    if not statements:
        raise ArgumentError("The query is empty. Give one, such as: SELECT * FROM edges LIMIT 5")
    for statement in statements:
        rows = connection.sql(_without_ending(statement.query))
        asks = statement.type.name in ("SELECT", "EXPLAIN")
        if rows is not None and (asks or rows.columns not in (["Count"], ["Success"])):
            yield rows


def _without_ending(statement: str) -> str:
    """Cut a last semicolon and the comments after it, which DuckDB fails to nest in a query."""
    import duckdb

    text = statement.encode()  # tokens are placed in bytes
    for start, kind in reversed(duckdb.tokenize(statement)):
        if kind != duckdb.token_type.comment and not text.startswith(b";", start):
            break
        text = text[:start]
    return text.decode()


def _write(
    results: Iterator[DuckDBPyRelation], write: Writer, output: str, overwrite: bool
) -> None:
    from arrowgraph.inspection.output import compression_of, new_file

    with new_file(output, overwrite=overwrite) as scratch:
        if (rows := next(results, None)) is None:
            raise ArgumentError(
                f"The query gives no rows to write to {output}. End it in a SELECT."
            )
        write(rows, scratch, compression=compression_of(Path(output)))
        if next(results, None) is not None:
            raise ArgumentError(f"The query gives several results, and {output} can hold only one.")


def _print(results: Iterator[DuckDBPyRelation], write: Writer | None, max_rows: int | None) -> None:
    from arrowgraph.cli.printing import print_rows

    try:
        for rows in results:
            print_rows(rows, write, max_rows)
    except OSError as error:
        if error.errno is None:
            raise
        # Python flushes standard output once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
            raise WriteError(f"Could not write the result: {error.strerror}.") from error


def script(statements: Sequence[str]) -> str:
    """The statements for any DuckDB client."""
    from arrowgraph.storage.typed_views import UNBOUND

    plain = (with_plain_uris(each).replace(f'"{UNBOUND} AS ', '" AS ') for each in statements)
    return "".join(f"{statement};\n" for statement in plain)


def run_shell(statements: Sequence[str], memory_limit: str | None) -> int:
    """Start the shell with `statements` run, and give its exit status."""
    folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    shell = shutil.which("duckdb", path=folders)
    if shell is None:
        raise MissingDependencyError(
            "Without a query, `arrowgraph sql` starts DuckDB's shell, and there is no `duckdb` on "
            "the PATH. Install it with: pip install duckdb-cli"
        )
    with tempfile.TemporaryDirectory(prefix="arrowgraph-") as folder:
        settings = [
            "SET autoinstall_known_extensions = false",
            "SET TimeZone = 'UTC'",
            f"SET temp_directory = {quote_text(str(Path(folder, 'spill')))}",
        ]
        if memory_limit:
            settings.append(f"SET memory_limit = '{parse_size(memory_limit)}B'")
        start = Path(folder, "start.sql")
        start.write_text(script([*settings, *statements]), encoding="utf-8")
        # -init would take the place of the user's own ~/.duckdbrc.
        with subprocess.Popen([shell, "-cmd", f".read {quote_text(str(start))}"]) as process:
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the shell's
            try:
                return process.wait()
            finally:
                signal.signal(signal.SIGINT, previous)
