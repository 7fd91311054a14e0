"""Gives the schemas of several files the same fields, by Avro's rules of aliases and defaults."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from arrowgraph.reading.avro.schema import NO_DEFAULT, Node, arrow_type, merged_type


def align(nodes: Sequence[Node]) -> None:
    """Change, in place, the trees of one field in several files; later files' schemas win.

    A field that another file lists as an alias takes the new name. One that a file lacks takes its
    default there, or null. Types stay as each file has them.
    """
    nodes = [node.branches[0] if _is_optional(node) else node for node in nodes]
    for kind in ("array", "map"):
        if len(items := [node.children[-1] for node in nodes if node.kind == kind]) > 1:
            align(items)
    if len(records := [node for node in nodes if node.kind == "record"]) > 1:
        _rename(records)
        _fill(records)


def _is_optional(node: Node) -> bool:
    return node.kind == "union" and len(node.branches) == 1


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
                field.name = name


def _fill(records: Sequence[Node]) -> None:
    versions: dict[str, list[Node]] = {}
    for record in records:
        for field in record.children:
            versions.setdefault(field.name, []).append(field)
    for fields in versions.values():
        align(fields)
    for record in records:
        names = {field.name for field in record.children}
        record.children += [
            _absent(fields) for name, fields in versions.items() if name not in names
        ]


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
        branch = node.branches[0]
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
