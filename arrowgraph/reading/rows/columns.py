"""Finding a column by name, dotted path or position."""

import difflib
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentTypeError, InputError
from arrowgraph.reading.base import Chunk, Source
from arrowgraph.reading.rows.values import plain

_COLUMNS_SHOWN = 30


def find_column(source: Source, wanted: object, role: str) -> str:
    """The source's own spelling of a column's name or path. Case and outer spaces may differ."""
    names = source.schema.names
    if isinstance(wanted, str):
        if path := _path(list(source.schema), wanted):
            return ".".join(path)
        with suppress(ValueError):  # a command line has only text
            wanted = int(wanted)
    if isinstance(wanted, str):
        paths = list(_paths(list(source.schema)))
        close = [path for path in paths if path.casefold().endswith(f".{wanted.casefold()}")]
        close = close or difflib.get_close_matches(wanted, paths, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if not close and role in ("type", "weight", "removed_at"):  # an append may have assumed it
            hint = f" If there is none, say so with --no-{role.replace('_', '-')} ({role}=False)."
        problem = f"there is no column {wanted!r} for {role}.{hint}"
    elif isinstance(wanted, bool) or not hasattr(wanted, "__index__"):
        raise ArgumentTypeError(f"{role} must be a column's name or position, not {wanted!r}.")
    elif 0 <= (position := operator.index(wanted)) < len(names):
        return str(names[position])
    else:
        problem = f"there is no column at position {position} for {role}; the first is 0."
    raise InputError(f"{source.name}: {problem} {describe_columns(source)}")


def describe_columns(source: Source) -> str:
    names = source.schema.names
    if len(names) == 1:
        return (
            f"It has only one column, {names[0]!r}. If its lines have several, say what is "
            "between them with --delimiter (delimiter=)."
        )
    if not source.named:
        return (
            f"It has {len(names)} columns and no header, so give columns by position "
            "(--src 0 --dst 1 --time 2) or name them (--names src,dst,time)."
        )
    more = f" and {len(names) - _COLUMNS_SHOWN} more" if len(names) > _COLUMNS_SHOWN else ""
    return f"Its columns are: {', '.join(map(repr, names[:_COLUMNS_SHOWN]))}{more}."


def read_column(chunk: Chunk, name: str, *, required: bool = True) -> pa.Array:
    """The column that `find_column` named. One that this file lacks is null, unless required."""
    path = _path(list(chunk.table.schema), name)
    if path is None and required and chunk.table.num_rows:
        raise InputError(
            f"{chunk.origin}: there is no column {name!r}, which the source's other files have. "
            f"Its columns are: {', '.join(map(repr, chunk.table.schema.names[:_COLUMNS_SHOWN]))}. "
            "Different tables, such as edges and nodes, are listed in a TOML file, or given as "
            "Edges(...) and Nodes(...)."
        )
    if path is None:
        return pa.nulls(chunk.table.num_rows)
    column = chunk.table[path[0]]
    return plain(pc.struct_field(column, path[1:]) if path[1:] else column)


def _paths(fields: Sequence[pa.Field]) -> Iterator[str]:
    for each in fields:
        yield each.name
        if pa.types.is_struct(each.type):
            yield from (f"{each.name}.{path}" for path in _paths(list(each.type)))


def _path(fields: Sequence[pa.Field], wanted: str) -> list[str] | None:
    for spell in (str, lambda name: name.strip().casefold()):
        if same := [each.name for each in fields if spell(each.name) == spell(wanted)]:
            return same if len(same) == 1 else None
        for parent in fields:
            prefix = spell(parent.name) + "."
            inside = pa.types.is_struct(parent.type) and spell(wanted).startswith(prefix)
            if inside and (rest := _path(list(parent.type), spell(wanted).removeprefix(prefix))):
                return [parent.name, *rest]
    return None
