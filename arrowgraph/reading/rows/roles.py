"""Which column plays which role."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.base import Source
from arrowgraph.reading.rows.columns import describe_columns, find_column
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
