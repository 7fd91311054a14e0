"""A query's rows on standard output."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path

import duckdb

from arrowgraph.inspection.output import is_numeric
from arrowgraph.inspection.wording import printable

Writer = Callable[..., int]  # `write_rows`, given all but the rows and the path

_TERMINAL_ROWS = 40
_ROWS_AT_ONCE = 10_000  # also the most that DuckDB's own table can hold
_WIDEST_PADDING = 80


def print_rows(rows: duckdb.DuckDBPyRelation, write: Writer | None, max_rows: int | None) -> None:
    """In `write`'s format, or as a table: cut to fit a terminal, and else with every cell whole."""
    if write is not None:
        with _path_to_stdout() as path:
            write(rows, path)
    elif rows.columns == ["explain_key", "explain_value"]:
        print(*(plan for _, plan in rows.fetchall()), sep="\n")
    elif max_rows != 0 and (max_rows or sys.stdout.isatty()):
        rows.show(max_rows=max_rows or _TERMINAL_ROWS, max_width=shutil.get_terminal_size().columns)
    else:
        _print_columns(rows)
    sys.stdout.flush()


def _print_columns(rows: duckdb.DuckDBPyRelation) -> None:
    """One line a row, in columns that are as wide as the first rows need."""
    header = list(map(printable, rows.columns))
    to_right = list(map(is_numeric, rows.types))
    as_text = rows.project("coalesce(COLUMNS(*)::VARCHAR, 'NULL')")
    template = None
    for batch in as_text.to_arrow_reader(_ROWS_AT_ONCE):
        columns = [column.to_pylist() for column in batch.columns]
        columns = [
            cells if "".join(cells).isprintable() else list(map(printable, cells))
            for cells in columns
        ]
        if template is None:
            template = _print_header(header, columns, to_right)
        sys.stdout.write("".join(starmap(template.format, zip(*columns, strict=True))))
    if template is None:
        _print_header(header, [[] for _ in header], to_right)


def _print_header(header: list[str], columns: list[list[str]], to_right: list[bool]) -> str:
    """Print the names and a rule under them. Returns the format of a line."""
    widths = [
        min(max(map(len, [name, *cells])), _WIDEST_PADDING)
        for name, cells in zip(header, columns, strict=True)
    ]
    fields = [
        f"{{:{'>' if right else '<'}{width}}}"
        for right, width in zip(to_right, widths, strict=True)
    ]
    if not to_right[-1]:
        fields[-1] = "{}"
    template = "  ".join(fields) + "\n"
    sys.stdout.write(template.format(*header) + template.format(*("-" * width for width in widths)))
    return template


@contextmanager
def _path_to_stdout() -> Iterator[Path]:
    """A path whose bytes reach standard output.

    DuckDB would truncate /dev/stdout, and with it a file that the shell appends to with `>>`.
    """
    reading, writing = os.pipe()
    failures: list[OSError] = []

    def relay() -> None:
        with open(reading, "rb") as pipe:
            try:
                shutil.copyfileobj(pipe, sys.stdout.buffer)
            except OSError as error:
                failures.append(error)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield Path(f"/dev/fd/{writing}")
    except duckdb.Error:
        if not failures:
            raise
    finally:
        os.close(writing)
        thread.join()
    if failures:
        raise failures[0]
