"""Which column plays which role, and finding one by name, dotted path or position."""

from __future__ import annotations

import difflib
import operator
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, InputError
from arrowgraph.reading.rows.values import plain
from arrowgraph.reading.source import Chunk, Source
from arrowgraph.reading.specs import Edges, Nodes, TableSpec

Spec = TypeVar("Spec", bound=TableSpec)

EDGE_ROLES = ("src", "dst", "time", "type", "weight", "removed_at")
NODE_ROLES = ("key", "time", "weight")

# Compared in lower case, without punctuation. An endpoint's name may also end in "id" or "node".
_USUAL_NAMES = {
    "src": "src source from sender origin head u user node1",
    "dst": "dst dest destination target to receiver recipient tail v i j item node2",
    "time": "time timestamp ts t date datetime createdat sentat eventtime edgetime unixtime",
    "type": "type edgetype etype relation",
    "weight": "weight edgeweight w",
    "removed_at": "removedat",
}
# These only bring a notice.
_PEOPLE = "user|customer|buyer|reviewer|visitor"
_THINGS = "item|movie|product|book|song|track|artist|business|video|article|game|recipe"
_SOUNDS_LIKE_TIME = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:date|time|datetime|timestamp|at$)(?![a-z])"
)

_COLUMNS_SHOWN = 30


def resolve_roles(spec: Spec, source: Source, notify: Callable[[str], None]) -> Spec:
    """`spec` with every column as the source spells it, and False for a role that has none."""
    roles = EDGE_ROLES if isinstance(spec, Edges) else NODE_ROLES
    chosen: dict[str, Any] = {}
    for role in roles:
        wanted = getattr(spec, role)
        if wanted is False and role not in ("src", "dst", "key"):
            chosen[role] = False
        elif wanted is not None or role == "key":
            chosen[role] = find_column(source, wanted, role)
    if isinstance(spec, Edges):
        _find_the_rest(spec, source, chosen)
        if spec.src_type and not (spec.edge_type or chosen.get("type")):
            chosen["edge_type"] = f"{spec.src_type}_to_{spec.dst_type}"
        _warn(spec, source, chosen, notify)
    chosen = dict.fromkeys(roles, False) | chosen
    if not chosen["time"] and (spec.time_format or spec.time_unit) and isinstance(spec, Edges):
        raise InputError(
            f"{source.name}: a time unit or format is given, but no time column was found. Name "
            f"it with --time (time=). {describe_columns(source)}"
        )
    for name in ("features", "categorical", *(["label"] if isinstance(spec, Nodes) else [])):
        chosen[name] = tuple(find_column(source, each, name) for each in getattr(spec, name))
        if len(set(chosen[name])) < len(chosen[name]):
            raise ArgumentError(f"{name} names a column twice: {', '.join(chosen[name])}.")
    return replace(spec, **chosen)


def _find_the_rest(spec: Edges, source: Source, chosen: dict[str, Any]) -> None:
    if spec.edge_type is not None and chosen.setdefault("type", False):
        raise ArgumentError("Give either type, a column, or edge_type, a constant; not both.")
    free = [name for name in source.schema.names if name not in chosen.values()]
    ends = [role for role in ("src", "dst") if role not in chosen]
    if not source.named and len(free) == len(ends):
        chosen.update(zip(ends, free, strict=True))
    for role in EDGE_ROLES:
        if role in chosen or (role == "removed_at" and not chosen.get("time")):
            continue
        found = [name for name in free if _usual_role(name, source.schema.names) == role]
        if len(found) > 1:
            none = "" if role in ends else f", or none with --no-{role} ({role}=False)"
            raise InputError(
                f"{source.name}: {' and '.join(map(repr, found))} could each be the {role} column. "
                f"Choose one with --{role} ({role}=){none}. {describe_columns(source)}"
            )
        if found:
            chosen[role] = found[0]
    if missing := [role for role in ends if role not in chosen]:
        raise InputError(
            f"{source.name}: cannot tell which column is {' and which is '.join(missing)}. Say so "
            f"with {' and '.join(f'--{role} ({role}=)' for role in missing)}. "
            + describe_columns(source)
        )
    if chosen.get("removed_at") and not chosen.get("time"):
        raise ArgumentError("removed_at needs a time column too. Name it with --time (time=).")


def _usual_role(name: str, beside: list[str]) -> str | None:
    word = _word(name)
    if word == "i" and "j" in map(_word, beside):
        return "src"
    endpoint = re.sub(r"(?<=.)(nodeid|node|id)$", "", word)
    for role, names in _USUAL_NAMES.items():
        if (endpoint if role in ("src", "dst") else word) in names.split():
            return role
    return None


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _warn(
    spec: Edges, source: Source, chosen: dict[str, Any], notify: Callable[[str], None]
) -> None:
    src, dst = chosen["src"], chosen["dst"]
    person, thing = re.match(_PEOPLE, _word(src)), re.match(_THINGS, _word(dst))
    if spec.src_type is None and person and thing:
        notify(
            f"{src!r} and {dst!r} share one key space, so {person[0]} 1 is {thing[0]} 1. To keep "
            f"them apart, give --src-type {person[0]} --dst-type {thing[0]}."
        )
    if spec.src_type is None and {"srctype", "dsttype"} <= set(map(_word, source.schema.names)):
        notify(
            f"{source.name} has columns of node types, but they do not keep keys apart: equal keys "
            "are one node. For that, give each pair of types as Edges(src_type=, dst_type=)."
        )
    if "time" not in chosen:
        dated = [each.name for each in source.schema if pa.types.is_temporal(each.type)]
        dated += filter(_SOUNDS_LIKE_TIME.search, source.schema.names)
        if dated or (not source.named and len(source.schema) > 2):
            example = shlex.quote(dated[0]) if dated else len(source.schema) - 1
            notify(
                f"{source.name} is read without times. If it has them, add e.g. --time {example}."
            )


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
