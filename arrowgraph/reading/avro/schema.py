"""An Avro schema as a tree of nodes, each with the Arrow type that its values take."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from arrowgraph.reading.limits import MAX_SCHEMA_DEPTH, MAX_SCHEMA_TYPES

NO_DEFAULT = ...  # stays itself through a pickle

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
_LOGICAL_FIXED = {
    (16, "uuid"): pa.string(),
    (12, "duration"): pa.struct([(name, pa.uint32()) for name in ("months", "days", "millis")]),
}
# Unions of numbers that one wider type holds exactly.
_WIDER = (
    ({pa.int32(), pa.int64()}, pa.int64()),
    ({pa.int32(), pa.float32(), pa.float64()}, pa.float64()),
)


class SchemaError(Exception):
    """A schema is invalid or over a limit. The reader adds the file's name."""


@dataclass(eq=False)
class Node:
    """One use of a type.

    `kind` is an Avro type name, "union", "recursive" for a record inside itself (`target`), or
    "absent" for a field that only other files have. `name` is its name in the parent: a field's
    name, or a union branch's type name.
    """

    kind: str
    name: str
    leaf_type: pa.DataType | None = None
    children: list[Node] = field(default_factory=list)
    size: int = 0
    symbols: Sequence[str] = ()
    full_name: str = ""
    target: Node | None = None
    aliases: Sequence[str] = ()
    default: Any = NO_DEFAULT

    @property
    def branches(self) -> list[Node]:
        """A union's branches other than null."""
        return [child for child in self.children if child.kind != "null"]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def parse_schema(text: str) -> Node:
    try:
        return _Parser().parse(json.loads(text), namespace="", depth=0)
    except ValueError as error:
        raise SchemaError(f"it is not valid JSON ({error})") from None
    except RecursionError:
        raise SchemaError(_TOO_DEEP) from None


def columns_of(root: Node) -> list[Node]:
    """The table's columns: a record's fields, or any other type under the name `value`."""
    if root.kind == "record":
        return root.children
    root.name = "value"
    return [root]


def arrow_type(node: Node) -> pa.DataType:
    if node.leaf_type is not None:
        return node.leaf_type
    if node.kind == "array":
        return pa.list_(arrow_type(node.children[0]))
    if node.kind == "map":
        return pa.map_(pa.string(), arrow_type(node.children[1]))
    if node.kind == "union":
        return merged_type(node) or _struct(node.branches)
    # Parquet cannot hold a struct without fields, so an empty record only says that it is there.
    return _struct(node.children) if node.children else pa.bool_()


def merged_type(union: Node) -> pa.DataType | None:
    """The one type that holds every branch exactly, if there is one."""
    types = [arrow_type(branch) for branch in union.branches]
    if len(types) <= 1:
        return types[0] if types else pa.null()
    return next((wider for members, wider in _WIDER if set(types) <= members), None)


def _struct(nodes: Sequence[Node]) -> pa.DataType:
    return pa.struct([(node.name, arrow_type(node)) for node in nodes])


_TOO_DEEP = f"its types nest more than {MAX_SCHEMA_DEPTH} deep, which is the limit"


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, tuple[dict[str, Any], str]] = {}
        self._open_records: dict[str, Node] = {}
        self._count = 0

    def parse(self, schema: Any, namespace: str, depth: int) -> Node:
        self._count += 1
        if self._count > MAX_SCHEMA_TYPES:
            raise SchemaError(f"it has more than {MAX_SCHEMA_TYPES:,} types, which is the limit")
        if depth > MAX_SCHEMA_DEPTH:
            raise SchemaError(_TOO_DEEP)
        if isinstance(schema, list):
            return self._union(schema, namespace, depth)
        if isinstance(schema, str):
            schema = {"type": schema}
        kind = _member(schema, "type", (str, list, dict))
        if not isinstance(kind, str):
            return self.parse(kind, namespace, depth)
        if kind in _PRIMITIVES:
            return Node(kind, kind, _logical_type(schema, kind) or _PRIMITIVES[kind])
        if kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            item = self.parse(_member(schema, key, (str, list, dict)), namespace, depth + 1)
            keys = [Node("string", "key", pa.string())] if kind == "map" else []
            return Node(kind, kind, children=[*keys, item])
        if kind in ("record", "error", "enum", "fixed"):
            return self._definition(schema, namespace, depth)
        return self._reference(kind, namespace, depth)

    def _union(self, schema: list[Any], namespace: str, depth: int) -> Node:
        depth += len(schema) - schema.count("null") > 1
        union = Node("union", "union", children=[self.parse(s, namespace, depth) for s in schema])
        if any(branch.kind == "union" for branch in union.children):
            raise SchemaError("a union holds another union")
        taken: set[str] = set()
        for position, branch in enumerate(union.children):
            if branch.name in taken:
                branch.name = f"{branch.name}_{position}"
            taken.add(branch.name)
        return union

    def _reference(self, name: str, namespace: str, depth: int) -> Node:
        for full_name in (f"{namespace}.{name}", name):
            if target := self._open_records.get(full_name):
                return Node("recursive", name.rpartition(".")[2], pa.string(), target=target)
            if full_name in self._named:
                return self._definition(*self._named[full_name], depth)
        raise SchemaError(f"it uses the unknown type {name!r}")

    def _definition(self, schema: dict[str, Any], enclosing: str, depth: int) -> Node:
        namespace, dot, name = _member(schema, "name", str).rpartition(".")
        if not dot:
            namespace = schema.get("namespace", enclosing) or ""
        full_name = f"{namespace}.{name}" if namespace else name
        if self._named.setdefault(full_name, (schema, enclosing))[0] != schema:
            raise SchemaError(f"it defines {full_name!r} twice")
        if schema["type"] == "enum":
            symbols = _member(schema, "symbols", list)
            if not all(map(_is_text, symbols)):
                raise SchemaError(f"the symbols of {name!r} are not all text")
            return Node("enum", name, pa.string(), symbols=symbols)
        if schema["type"] == "fixed":
            size = _member(schema, "size", int)
            if not 0 <= size < 1 << 31:
                raise SchemaError(f"{name!r} has the size {size}")
            return Node("fixed", name, _logical_type(schema, "fixed") or pa.binary(), size=size)
        if target := self._open_records.get(full_name):
            return Node("recursive", name, pa.string(), target=target)
        record = self._open_records[full_name] = Node("record", name, full_name=full_name)
        record.children = [
            self._field(entry, namespace, depth + 1) for entry in _member(schema, "fields", list)
        ]
        del self._open_records[full_name]
        if len({child.name for child in record.children}) < len(record.children):
            raise SchemaError(f"two fields of {name!r} have the same name")
        return record

    def _field(self, entry: Any, namespace: str, depth: int) -> Node:
        node = self.parse(_member(entry, "type", (str, list, dict)), namespace, depth)
        node.name = _member(entry, "name", str)
        aliases = entry.get("aliases")
        node.aliases = list(filter(_is_text, aliases)) if isinstance(aliases, list) else ()
        node.default = entry.get("default", NO_DEFAULT)
        return node


def _is_text(value: Any) -> bool:
    """JSON can spell lone surrogates, which Arrow cannot hold."""
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value


def _member(schema: Any, key: str, expected: type | tuple[type, ...]) -> Any:
    value = schema.get(key) if isinstance(schema, dict) else None
    if not isinstance(value, expected) or (isinstance(value, str) and not _is_text(value)):
        raise SchemaError(f"{json.dumps(schema)[:80]} has no valid {key!r}")
    return value


def _logical_type(schema: dict[str, Any], kind: str) -> pa.DataType | None:
    """As the specification asks, an unknown or invalid logical type leaves the plain type."""
    logical = str(schema.get("logicalType"))
    if logical == "decimal" and kind in ("bytes", "fixed"):
        precision, scale = schema.get("precision"), schema.get("scale", 0)
        if type(precision) is int and type(scale) is int and 0 <= scale <= precision <= 76:
            decimal = pa.decimal128 if precision <= 38 else pa.decimal256
            return decimal(precision, scale) if precision else None
    if kind == "fixed":
        return _LOGICAL_FIXED.get((schema["size"], logical))
    return _LOGICAL.get((kind, logical))
