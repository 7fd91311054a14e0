"""Output files: CSV, JSON or Parquet from DuckDB's writers, which appear whole or not at all."""

import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, DestinationError, WriteError
from arrowgraph.inspection.wording import counted
from arrowgraph.storage.files import sync
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta_file import META_NAME, is_dataset, read_meta
from arrowgraph.storage.sql import quote_name, quote_text, text_list

_COPY_OPTIONS = {
    "csv": "FORMAT csv, HEADER true",
    "json": "FORMAT json, ARRAY true",
    "jsonl": "FORMAT json",
    # By default a row group, which is held in memory, has 122,880 rows however wide they are.
    "parquet": "FORMAT parquet, ROW_GROUP_SIZE_BYTES '16MB'",
}
# Spreadsheets skip a leading tab or line break, and some take the full-width signs too.
_FORMULA_STARTS = "=+-@\t\r\n\uff1d\uff0b\uff0d\uff20"
_NUMBER = r"[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_FREE_TEXT = ("varchar", "enum", "blob", "union", "variant")
_FORMULAS = "arrowgraph_formulas"
_SUFFIXES = {".pq": "parquet", ".ndjson": "jsonl"}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


@contextmanager
def new_file(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the block ends without an error."""
    if not isinstance(local := locate(path), Path):
        raise ArgumentError(f"{path} is in an object store. Write a local file, and upload that.")
    final = Path(os.path.realpath(local))
    scratch = final.with_name(f".arrowgraph-{uuid.uuid4().hex}")
    try:
        _check_free(path, final, overwrite)
        final.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        yield scratch
        sync(scratch)
        if not overwrite:
            # Unlike a rename, a link fails if the name was taken meanwhile. Not every file system
            # has links, so any failure leads back to the plain check.
            with suppress(OSError):
                os.link(scratch, final)
                return
        _check_free(path, final, overwrite)
        os.replace(scratch, final)
    except ArrowGraphError:
        raise
    except OSError as error:
        raise WriteError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _check_free(path: str | os.PathLike[str], final: Path, overwrite: bool) -> None:
    if not final.exists():
        return
    if not final.is_file():
        kind = "a folder" if final.is_dir() else "not an ordinary file"
        raise DestinationError(f"{path} is {kind}. Give the name of a file to write.")
    for folder in filter(is_dataset, final.parents[:2]):
        own = {META_NAME, *(file.path for file in read_meta(folder).files)}
        if final.relative_to(folder).as_posix() in own:
            raise DestinationError(
                f"{path} is a part of the dataset {folder}. Choose another name."
            )
    if not overwrite:
        raise DestinationError(
            f"{path} exists already. Choose another name, or replace it with --overwrite "
            "(overwrite=True)."
        )


def format_of(path: Path, formats: Sequence[str]) -> str | None:
    """Which of `formats` the file's name asks for, if any."""
    suffix = (Path(path.stem) if compression_of(path) else path).suffix.lower()
    found = _SUFFIXES.get(suffix, suffix[1:])
    return found if found in formats else None


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def check_escaping(format: str, escape_formulas: bool) -> None:
    if escape_formulas and format != "csv":
        raise ArgumentError(f"--escape-formulas (escape_formulas=True) is for CSV, not {format}.")


def check_compression(path: Path, format: str) -> None:
    if compression_of(path) and format in ("avro", "parquet"):
        raise ArgumentError(f"{path}: {format} is compressed inside. Leave {path.suffix} out.")


def write_rows(
    connection: duckdb.DuckDBPyConnection,
    rows: duckdb.DuckDBPyRelation,
    path: Path,
    format: str,
    compression: str | None = None,
    *,
    escape_formulas: bool = False,
) -> int:
    """Stream `rows`, a result of `connection`, to `path` and count them.

    JSON has no NaN or infinity, so they become null. In CSV, the cells that a spreadsheet would
    run are counted in a warning or, with `escape_formulas`, get a `'` in front.
    """
    header = rows.columns
    if format in ("json", "jsonl"):
        rows = _converted(rows, _for_json)
    elif format == "csv":
        connection.execute(f"CREATE OR REPLACE TEMPORARY SEQUENCE {_FORMULAS}")
        rows = _converted(rows, partial(_for_csv, escape=escape_formulas), escape_formulas)
    elif format == "parquet":
        rows, compression = _converted(rows, _for_parquet), "zstd"
    options = f"{_COPY_OPTIONS[format]}, COMPRESSION {compression or 'uncompressed'}"
    copy = f"COPY arrowgraph_rows TO {quote_text(str(path))} ({options}, USE_TMP_FILE false)"
    written = rows.query("arrowgraph_rows", copy)
    assert written is not None
    count = int(written.fetchall()[0][0])
    if format == "csv" and not escape_formulas:
        ((cells,),) = connection.sql(f"SELECT nextval('{_FORMULAS}') - 1").fetchall()
        if cells := cells + sum(map(_is_formula, header)):
            warnings.warn(
                f"A spreadsheet would take {counted(cells, 'cell')} of this CSV for a formula, and "
                "run it. For a file that is safe to open there, add --escape-formulas "
                "(escape_formulas=True).",
                stacklevel=2,
            )
    return count


def _converted(
    rows: duckdb.DuckDBPyRelation, convert: Callable[[str, Any], str], escape_names: bool = False
) -> duckdb.DuckDBPyRelation:
    rows = rows.project("*")  # makes repeated column names unique
    columns = []
    for name, kind in zip(rows.columns, rows.types, strict=True):
        header = f"'{name}" if escape_names and _is_formula(name) else name
        columns.append(f"{convert(quote_name(name), kind)} AS {quote_name(header)}")
    return rows.project(", ".join(columns))


def _for_json(value: str, kind: Any) -> str:
    if kind.id in ("float", "double"):
        # By way of text, a FLOAT 1.1 stays 1.1 and does not grow into 1.100000023841858.
        number = f"{value}::VARCHAR::DOUBLE" if kind.id == "float" else value
        return f"CASE WHEN isfinite({value}) THEN {number} END"
    if kind.id in ("list", "array"):
        item = _for_json("item", kind.children[0][1])
        return value if item == "item" else f"list_transform({value}, lambda item: {item})"
    if kind.id == "struct" and all(name for name, _ in kind.children):
        changes = [
            f"{quote_name(name)} := {changed}"
            for name, child in kind.children
            if (changed := _for_json(field := f"({value}).{quote_name(name)}", child)) != field
        ]
        if changes:
            updated = f"struct_update({value}, {', '.join(changes)})"
            return f"CASE WHEN {value} IS NOT NULL THEN {updated} END"
    return value


def _for_csv(value: str, kind: Any, escape: bool) -> str:
    if _is_nested(kind):  # as JSON, since only DuckDB reads its own spelling
        return f"to_json({_for_json(value, kind)})"
    if kind.id not in _FREE_TEXT:
        return value
    text = f"{value}::VARCHAR"
    is_formula = f"""left({text}, 1) IN {text_list(_FORMULA_STARTS)}
        AND NOT regexp_full_match({text}, {quote_text(_NUMBER)})"""
    # The sequence counts as the rows stream by, so the query runs only once.
    prefix = "''''" if escape else f"left(nextval('{_FORMULAS}')::VARCHAR, 0)"
    return f"CASE WHEN {is_formula} THEN {prefix} || {text} ELSE {text} END"


def _is_formula(text: str) -> bool:
    return text.startswith(tuple(_FORMULA_STARTS)) and not re.fullmatch(_NUMBER, text)


def _is_nested(kind: Any) -> bool:
    """Not so a list of numbers, which is JSON already but keeps its NaN."""
    if kind.id in ("list", "array"):
        return not is_numeric(kind.children[0][1])
    return kind.id in ("struct", "map")


def is_numeric(kind: Any) -> bool:
    """Whether a DuckDB type is one of numbers."""
    return bool(re.fullmatch(r".*int|u?integer|float|double|decimal", kind.id))


def _for_parquet(value: str, kind: Any) -> str:
    if kind.id in ("hugeint", "uhugeint"):  # the type of a sum; it would be written as a double
        return f"{value}::DECIMAL(38, 0)"
    if kind.id == "array":  # pyarrow cannot read a null one back
        return f"{value}::{kind.children[0][1]}[]"
    return value
