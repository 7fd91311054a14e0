"""Users' text as SQL text."""

import re
from collections.abc import Iterable
from pathlib import Path


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def text_list(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(quote_text, texts)) + "]"


def read_parquet(paths: Iterable[Path], *, by_name: bool = False) -> str:
    """A FROM expression for exactly these files. `by_name` lets their columns differ."""
    # DuckDB would take `*`, `?` and `[` for patterns, and a folder `a=b` for a column.
    literal = (re.sub(r"([*?\[])", r"[\1]", str(path)) for path in paths)
    return (
        f"read_parquet({text_list(literal)}, hive_partitioning = false, "
        f"union_by_name = {str(by_name).lower()})"
    )
