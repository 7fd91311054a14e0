"""Gives the schemas of several files the same fields, by Avro's rules of aliases and defaults."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from arrowgraph.reading.avro.schema import NO_DEFAULT, Node, arrow_type, merged_type

_KINDS = ("string", "bytes")
_PROMOTED = (pa.string(), pa.binary())
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    **dict.fromkeys(("float", "double"), (int, float)),
    **dict.fromkeys(("string", "bytes", "fixed", "enum"), (str,)),
    **dict.fromkeys(("record", "map"), (dict,)),
    "array": (list,),
}


def align(nodes: Sequence[Node], settled: Collection[Node] = ()) -> None:
    """Change, in place, the trees of one field in several files; later files' schemas win.

    A field that another file lists as an alias takes the new name. One that a file lacks takes its
    default there, or null. Text and bytes become one of the two; other types stay as each file has
    them. The trees `settled` are those of rows that were read earlier, and keep names and types.
    """
    known = [_required(node) for node in settled]
    nodes = list(map(_required, nodes))
    for kind in ("array", "map"):
        if items := [node.children[-1] for node in nodes if node.kind == kind]:
            align(items, [node.children[-1] for node in known if node.kind == kind])
    if strings := [node for node in nodes if node.leaf_type in _PROMOTED and node.kind in _KINDS]:
        winner = next((node for node in known if node.kind in _KINDS), strings[-1])
        if winner.leaf_type in _PROMOTED:
            for node in strings:
                node.kind, node.leaf_type = winner.kind, winner.leaf_type
    records = [node for node in nodes if node.kind == "record"]
    known = [node for node in known if node.kind == "record"]
    if records and len(records) + len(known) > 1:
        _rename(records)
        _keep_names(records, known)
        _fill(records, known)


def known_columns(names: Sequence[str]) -> Node:
    """A settled tree for rows of which only the columns' names are known."""
    return Node("record", "", children=[Node("null", name, pa.null()) for name in names])


def _required(node: Node) -> Node:
    return node.branches[0] if node.kind == "union" and len(node.branches) == 1 else node


def _rename(records: Sequence[Node]) -> None:
    renamed = {}
    for record in records:
        names = {field.name for field in record.children}
        for field in record.children:
            renamed.update({alias: field.name for alias in field.aliases if alias not in names})
    for record in records:
        names = {field.name for field in record.children}
        for field in record.children:
            while (name := renamed.get(field.name, field.name)) not in names:
                names.add(name)
                field.aliases, field.name = [*field.aliases, field.name], name


def _keep_names(records: Sequence[Node], settled: Sequence[Node]) -> None:
    """Give each field the name that it had first, whichever of the two schemas has the alias."""
    fields = [field for record in settled for field in record.children]
    kept = {alias: field.name for field in fields for alias in field.aliases}
    kept |= {field.name: field.name for field in fields}
    for record in records:
        names = {field.name for field in record.children}
        for field in record.children:
            name = next((kept[each] for each in (field.name, *field.aliases) if each in kept), None)
            if name is not None and name not in names:
                names.add(name)
                field.aliases, field.name = [*field.aliases, field.name], name


def _fill(records: Sequence[Node], settled: Sequence[Node]) -> None:
    versions, earlier = _by_name(records), _by_name(settled)
    for name, fields in versions.items():
        align(fields, earlier.get(name, ()))
    for name, fields in earlier.items():
        if defaults := [field for field in fields if field.default is not NO_DEFAULT]:
            versions[name] = defaults + versions.get(name, [])
    for record in records:
        names = {field.name for field in record.children}
        record.children += [
            _absent(fields) for name, fields in versions.items() if name not in names
        ]


def _by_name(records: Sequence[Node]) -> dict[str, list[Node]]:
    versions: dict[str, list[Node]] = {}
    for field in (field for record in records for field in record.children):
        if field.kind != "absent":
            versions.setdefault(field.name, []).append(field)
    return versions


def _absent(versions: Sequence[Node]) -> Node:
    field = [versions[-1], *(each for each in versions if each.default is not NO_DEFAULT)][-1]
    value_type = arrow_type(field)
    try:
        default = pa.scalar(_python_value(field, field.default), value_type)
    except (ValueError, TypeError, AttributeError, ArithmeticError, pa.ArrowException):
        default = pa.scalar(None, value_type)  # writers do not check defaults, so some are invalid
    return Node("absent", field.name, value_type, default=default)


def _python_value(node: Node, default: Any) -> Any:
    """A default as the schema's JSON spells it, in the form that Arrow takes."""
    if default is None or default is NO_DEFAULT:
        return None
    if node.kind == "union" and node.branches:
        branch = next((each for each in node.branches if _matches(each, default)), None)
        if branch is None:
            return None
        value = _python_value(branch, default)
        return value if merged_type(node) else {branch.name: value}
    if node.kind == "record":
        values = {f.name: _python_value(f, default.get(f.name, f.default)) for f in node.children}
        return values or True
    if node.kind == "array":
        return [_python_value(node.children[0], item) for item in default]
    if node.kind == "map":
        return [(key, _python_value(node.children[1], item)) for key, item in default.items()]
    if node.kind in ("bytes", "fixed"):
        data, value_type = default.encode("latin-1"), arrow_type(node)
        if pa.types.is_decimal(value_type):
            return Decimal(f"{int.from_bytes(data, 'big', signed=True)}e-{value_type.scale}")
        return data if value_type == pa.binary() else None
    return default


def _matches(node: Node, default: Any) -> bool:
    """Since Avro 1.12, a union's default is of the first branch that it matches."""
    if node.kind == "union":
        return any(_matches(branch, default) for branch in node.children)
    if node.kind in ("int", "long"):
        bound = 2**31 if node.kind == "int" else 2**63
        return type(default) is int and -bound <= default < bound
    if type(default) not in _JSON_TYPES.get(node.kind, ()):
        return False
    if node.kind == "record":
        return all(_matches(f, default.get(f.name, f.default)) for f in node.children)
    if node.kind in ("array", "map"):
        items = default.values() if node.kind == "map" else default
        return all(_matches(node.children[-1], item) for item in items)
    if node.kind == "enum":
        return default in node.symbols
    return node.kind != "fixed" or len(default) == node.size
