"""Users' text as SQL text."""

import re
from collections.abc import Iterable
from pathlib import Path

REMOTE_PROTOCOL = "arrowgraph"


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def text_list(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(quote_text, texts)) + "]"


def among(column: str, numbers: Iterable[int]) -> str:
    """A condition that stays quick, to parse and to test, for any number of integers."""
    return f"{column} IN (SELECT unnest('{list(map(int, numbers))}'::BIGINT[]))"


def read_parquet(
    paths: Iterable[Path | str], *, by_name: bool = False, path_column: str | None = None
) -> str:
    """A FROM expression for exactly these files. `by_name` lets their columns differ."""
    # DuckDB would take `*`, `?` and `[` for patterns, and a folder `a=b` for a column.
    literal = (
        re.sub(r"([*?\[])", r"[\1]", str(path)) if isinstance(path, Path) else path
        for path in paths
    )
    named = f"filename = {quote_text(path_column)}, " if path_column else ""
    return (
        f"read_parquet({text_list(literal)}, hive_partitioning = false, {named}"
        # Statistics leave NaN out, so a filter that trusted them would miss it.
        f"can_have_nan = true, union_by_name = {str(by_name).lower()})"
    )


def remote_path(uri: str, size: int) -> str:
    """How `read_parquet` names a file that `remote_sql` serves."""
    return f"{REMOTE_PROTOCOL}://{size}/{uri}"


def with_plain_uris(statement: str) -> str:
    """`statement` for a DuckDB client that reaches object stores by its own means."""
    return re.sub(rf"'{REMOTE_PROTOCOL}://\d+/", "'", statement)
