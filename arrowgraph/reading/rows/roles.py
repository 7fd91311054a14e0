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
from arrowgraph.reading.delimited.header import NEO4J_END
from arrowgraph.reading.rows.values import plain
from arrowgraph.reading.source import Chunk, Source
from arrowgraph.reading.specs import Edges, Nodes, TableSpec

Spec = TypeVar("Spec", bound=TableSpec)

EDGE_ROLES = ("src", "dst", "time", "type", "weight", "removed_at")
NODE_ROLES = ("key", "time", "weight", "created_at")

# Compared in lower case, without punctuation. An endpoint's name may also end in "id" or "node".
_USUAL_NAMES = {
    "src": "src source from sender origin head u user node1",
    "dst": "dst dest destination target to receiver recipient tail v i j item node2",
    "time": "time timestamp ts t date datetime createdat sentat eventtime edgetime unixtime",
    "type": "type edgetype etype relation",
    "weight": "weight edgeweight w",
    "removed_at": "removedat",
}
_ENDPOINT_SUFFIX = re.compile(r"(?<=.)(nodeid|node|id)$")
_OPPOSITES = (
    ("src source from sender origin", "dst dest destination target to receiver recipient"),
    ("head", "tail"),
    ("start", "end"),
    ("user", "item"),
    ("u", "v i"),
    ("i", "j"),
    ("1", "2"),
)
_PEOPLE = "user|customer|buyer|reviewer|visitor"
_THINGS = "item|movie|product|book|song|track|artist|business|video|article|game|recipe"
_SOUNDS_LIKE_TIME = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:date|time|datetime|timestamp|at$)(?![a-z])"
)

_COLUMNS_SHOWN = 30
_MAY_BE_INHERITED = ("type", "weight", "removed_at", "sequence")  # by an append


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
    keyed = _change_roles(spec, source)
    if isinstance(spec, Edges):
        _find_the_rest(spec, source, chosen)
        if spec.src_type and not (spec.edge_type or chosen.get("type")):
            chosen["edge_type"] = f"{spec.src_type}_to_{spec.dst_type}"
        _warn(spec, source, chosen, notify)
    elif isinstance(spec, Nodes):
        chosen["links"] = _links(spec, source, chosen)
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
    return replace(spec, **chosen, **keyed)


def _links(spec: Nodes, source: Source, chosen: dict[str, Any]) -> dict[str, str]:
    if chosen.get("time") and (spec.links or chosen.get("created_at")):
        raise ArgumentError(
            "With time, each row is an event or a label of a node, which takes neither created_at "
            "nor links. If each row is a node, name its time with created_at instead."
        )
    links = {find_column(source, column, "links"): to for column, to in (spec.links or {}).items()}
    if len(links) < len(spec.links or ()):
        raise ArgumentError(f"links names a column twice: {spec.links}.")
    return links


def _change_roles(spec: TableSpec, source: Source) -> dict[str, Any]:
    given = {role: getattr(spec, role, None) for role in ("row_key", "sequence")}
    found = {
        role: find_column(source, column, role)
        for role, column in given.items()
        if column is not None and column is not False
    }
    if "sequence" in found or spec.deleted:
        if isinstance(spec, Edges) and "row_key" not in found:
            raise ArgumentError(
                "sequence and deleted need the column that identifies a row. Name it with "
                "--row-key (row_key=)."
            )
        if isinstance(spec, Nodes) and spec.time is not None and spec.time is not False:
            raise ArgumentError("Node events and labels take neither sequence nor deleted.")
    return found


def _find_the_rest(spec: Edges, source: Source, chosen: dict[str, Any]) -> None:
    if spec.edge_type is not None and chosen.setdefault("type", False):
        raise ArgumentError("Give either type, a column, or edge_type, a constant; not both.")
    names = source.schema.names
    free = [name for name in names if name not in chosen.values()]
    ends = [role for role in ("src", "dst") if role not in chosen]
    if not ends and spec.src == spec.dst and (twin := f"{chosen['src']}_1") in names:
        raise InputError(
            f"{source.name}: the name {chosen['src']!r} occurs twice, and the second is {twin!r}. "
            f"As it is, every edge is a self-loop. Give --dst {shlex.quote(twin)} (dst=)."
        )
    if not source.named and len(free) == len(ends):
        chosen.update(zip(ends, free, strict=True))
    has_j = "j" in map(_word, names)
    usual = {name: _usual_role(name, has_j) for name in free}
    for role in EDGE_ROLES:
        if role in chosen or (role == "removed_at" and not chosen.get("time")):
            continue
        if ends == [role]:
            given = chosen["dst" if role == "src" else "src"]
            found = _partners(given, role, free, [name for name in free if usual[name] == role])
            usual.update(dict.fromkeys(found))
        else:
            found = [name for name in free if usual[name] == role]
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


def _usual_role(name: str, has_j: bool) -> str | None:
    if neo4j := NEO4J_END.fullmatch(name):
        return "src" if neo4j[1] == "START" else "dst"
    word = _word(name)
    if word == "i" and has_j:
        return "src"
    endpoint = _ENDPOINT_SUFFIX.sub("", word)
    for role, names in _USUAL_NAMES.items():
        if (endpoint if role in ("src", "dst") else word) in names.split():
            return role
    return None


def _partners(given: str, role: str, free: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The columns that are evidently the other end: `to_address` for `from_address`.

    Of the `usual` names for `role`, `target` says so itself, but `item_id` may be any column.
    """
    if NEO4J_END.fullmatch(given):
        return [name for name in free if NEO4J_END.fullmatch(name)]
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]", given)
    words = [word.casefold() for word in words]
    spellings = {
        _ENDPOINT_SUFFIX.sub("", "".join([*words[:place], other, *words[place + 1 :]]))
        for place, word in enumerate(words)
        for pair in _OPPOSITES
        for ours, theirs in (pair, pair[::-1])
        if _ENDPOINT_SUFFIX.sub("", word) in ours.split()
        for other in theirs.split()
    }
    found = [name for name in free if _ENDPOINT_SUFFIX.sub("", _word(name)) in spellings]
    found += [
        name
        for name in usual
        if name not in found
        and _ENDPOINT_SUFFIX.sub("", _word(name)) in _OPPOSITES[0][role == "dst"].split()
    ]
    if found or len(free) == 1:
        return found or list(usual)
    ours, theirs = (_PEOPLE, _THINGS) if role == "dst" else (_THINGS, _PEOPLE)
    return [
        name for name in usual if re.match(ours, _word(given)) and re.match(theirs, _word(name))
    ]


def _word(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _warn(
    spec: Edges, source: Source, chosen: dict[str, Any], notify: Callable[[str], None]
) -> None:
    src, dst = chosen["src"], chosen["dst"]
    person, thing = re.match(_PEOPLE, _word(src)), re.match(_THINGS, _word(dst))
    ends = [NEO4J_END.fullmatch(name) for name in (src, dst)]
    spaces = source.traits.id_spaces or [end[2] for end in ends if end and end[2]]
    if src == dst:
        notify(f"{src!r} is both src and dst, so every edge is a self-loop.")
    if spec.src_type is None and len(set(spaces)) == 2:
        first, second = map(shlex.quote, spaces)
        notify(
            f"{source.name} declares two id spaces, which overlap: equal keys at the two ends "
            f"become one node. To keep them apart, give --src-type {first} --dst-type {second}."
        )
    elif spec.src_type is None and person and thing:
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
        taken = set(map(str, (*chosen.values(), *spec.features, *spec.categorical)))
        free = {
            place: each
            for place, each in enumerate(source.schema)
            if not taken & {each.name, str(place)}
        }
        dated = [each.name for each in free.values() if pa.types.is_temporal(each.type)]
        dated += [each.name for each in free.values() if _SOUNDS_LIKE_TIME.search(each.name)]
        if dated or (not source.named and free):
            example = shlex.quote(dated[0]) if dated else max(free)
            notify(
                f"{source.name} is read without times. If it has them, add e.g. --time {example}."
            )


def find_column(source: Source, wanted: object, role: str) -> str:
    """The source's own spelling of a column's name or path. Case and outer spaces may differ."""
    if isinstance(wanted, str):
        if path := _column_path(source.schema, wanted):
            return ".".join(path)
        with suppress(ValueError):  # a command line has only text
            wanted = int(wanted)
    if isinstance(wanted, str):
        paths = list(_paths(list(source.schema)))
        last = wanted.casefold().rpartition(".")[2]
        close = [path for path in paths if path.casefold().endswith(f".{last}")]
        close = difflib.get_close_matches(wanted, close, n=1, cutoff=0)
        close = close or difflib.get_close_matches(wanted, paths, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if not close and role in _MAY_BE_INHERITED:
            hint = f" If there is none, say so with --no-{role.replace('_', '-')} ({role}=False)."
        problem = f"there is no column {wanted!r} for {role}.{hint}"
    elif isinstance(wanted, bool) or not hasattr(wanted, "__index__"):
        raise ArgumentTypeError(f"{role} must be a column's name or position, not {wanted!r}.")
    elif 0 <= (position := operator.index(wanted)) < len(source.schema):
        return str(source.schema.field(position).name)
    else:
        problem = f"there is no column at position {position} for {role}; the first is 0."
    raise InputError(f"{source.name}: {problem} {describe_columns(source)}")


def has_column(source: Source, name: object) -> bool:
    return _column_path(source.schema, str(name)) is not None


def describe_columns(source: Source) -> str:
    """For the end of an error: the columns and nested paths, and what else may be wrong."""
    names = [name[:80] for name in _paths(list(source.schema))]
    if len(names) == 1 and source.traits.is_delimited:
        columns = (
            f"It has only one column, {names[0]!r}. If its lines have several, say what is "
            "between them with --delimiter (delimiter=)."
        )
    elif not source.named:
        columns = (
            f"It has {len(source.schema)} columns and no header, so give columns by position "
            "(--src 0 --dst 1 --time 2) or name them (--names src,dst,time)."
        )
    else:
        more = f" and {len(names) - _COLUMNS_SHOWN} more" if len(names) > _COLUMNS_SHOWN else ""
        columns = f"Its columns are: {', '.join(map(repr, names[:_COLUMNS_SHOWN]))}{more}."
    return f"{columns} Also, {source.traits.advice}" if source.traits.advice else columns


def read_column(chunk: Chunk, name: str, *, required: bool = True) -> pa.Array:
    """The column that `find_column` named. One that this file lacks is null, unless required."""
    path = _column_path(chunk.table.schema, name)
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


def _column_path(schema: pa.Schema, name: str) -> list[str] | None:
    # Arrow's look-up is hashed, so that a wide table costs the same for each column.
    is_exact = name.isprintable() and schema.get_field_index(name) >= 0
    return [name] if is_exact else _path(list(schema), name)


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
