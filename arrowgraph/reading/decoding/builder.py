"""Collects a decoder's tuples into the tables of a `RecordChunk`."""

from __future__ import annotations

import operator
import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.binary.layout import NEVER, NODE
from arrowgraph.decoders.base import MAX_FEATURES
from arrowgraph.decoders.values import brief
from arrowgraph.exceptions import DecoderError
from arrowgraph.reading.decoding.features import Key, check_key, freeze, numbers, spread, to_arrow
from arrowgraph.reading.records import EDGE_FIELDS, NODE_FIELDS, slot_field
from arrowgraph.storage.meta import MAX_TYPES

# Packing checks a record's types and ranges in one call. The order is that of EDGE_FIELDS.
_CODES = "qqidqqq"
_pack = struct.Struct(f"={_CODES}").pack
_PACKED = np.dtype([(field.name, code) for field, code in zip(EDGE_FIELDS, _CODES, strict=True)])
_FORM = "(src, dst, type, weight, created_at, removed_at, features)"


class _Table:
    """Packed records, and for each slot and key, the positions that have it and their values."""

    def __init__(self, fields: Sequence[pa.Field], names: Sequence[str | None]) -> None:
        self.fields, self.names = fields, names
        self.records: list[bytes] = []
        self.slots: list[dict[Key, tuple[list[int], list[Any]]]] = []

    def column(self, slot: int, key: Key) -> tuple[list[int], list[Any]]:
        check_key(key)
        if slot >= MAX_FEATURES:
            raise DecoderError(f"a record can have at most {MAX_FEATURES} features")
        self.slots += [{} for _ in range(slot + 1 - len(self.slots))]
        return self.slots[slot].setdefault(key, ([], []))

    def truncate(self, length: int) -> None:
        del self.records[length:]
        for columns in self.slots:
            for positions, values in columns.values():
                kept = bisect_left(positions, length)
                del positions[kept:], values[kept:]

    def finish(self) -> pa.Table:
        records = np.frombuffer(b"".join(self.records), _PACKED)
        fields, arrays = list(self.fields), []
        for field in fields:
            values = records[field.name]
            nothing = {"created_at": 0, "removed_at": NEVER}.get(field.name)
            arrays.append(numbers(values, None if nothing is None else values != nothing))
        for slot, columns in enumerate(self.slots):
            name = self.names[slot] if slot < len(self.names) else None
            by_type: dict[pa.DataType, list[tuple[list[int], pa.Array]]] = {}
            for key, (positions, frozen) in columns.items():
                if positions:
                    array = to_arrow(key, frozen)
                    by_type.setdefault(array.type, []).append((positions, array))
            for arrow_type, parts in by_type.items():
                fields.append(slot_field(slot, arrow_type, name))
                arrays.append(_merge(parts, len(records)))
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _merge(parts: Sequence[tuple[list[int], pa.Array]], length: int) -> pa.Array:
    """Keys that differ only in byte order share a column."""
    positions = np.concatenate([positions for positions, _ in parts])
    if len(parts) == 1:
        return spread(parts[0][1], positions, length)
    order = np.argsort(positions)
    return spread(
        pa.concat_arrays([a for _, a in parts]).take(numbers(order)), positions[order], length
    )


class RecordBuilder:
    """Its own errors are `DecoderError`s that lack the place; the caller adds it."""

    def __init__(self, decoder: Any) -> None:
        self._nodes = _Table(NODE_FIELDS, getattr(decoder, "node_feature_names", ()))
        self._edges = _Table(EDGE_FIELDS, getattr(decoder, "edge_feature_names", ()))

    def add(self, row: int, records: Iterable[Any]) -> None:
        """Add what one call of `decode` yields: all of it or, after an error, nothing."""
        nodes, edges = self._nodes, self._edges
        node_count, edge_count = len(nodes.records), len(edges.records)
        node_created, node_removed = 0, NEVER
        try:
            for record in records:
                try:
                    src, dst, kind, weight, created, removed, features = record
                    if dst == NODE:
                        table = nodes
                        created = node_created = created or 0
                        removed = node_removed = removed or NEVER
                    else:
                        table = edges
                        created, removed = created or node_created, removed or node_removed
                    packed = _pack(row, src, kind, weight, created, removed, dst)
                    valid = src >= 0 and dst >= NODE and 0 <= kind < MAX_TYPES
                except (struct.error, TypeError, ValueError, OverflowError):
                    valid = False
                if not valid or not isinstance(features, (list, tuple)):
                    raise DecoderError(_explain(record))
                if (node_created and created < node_created) or NEVER != node_removed < removed:
                    raise DecoderError(
                        f"The edge {src} -> {dst} has the times ({created}, {removed}), outside "
                        f"its node's ({node_created}, {node_removed})."
                    )
                if features:
                    _add_features(table, features)
                table.records.append(packed)
        except BaseException:
            nodes.truncate(node_count)
            edges.truncate(edge_count)
            raise

    def finish(self) -> tuple[pa.Table, pa.Table]:
        """The nodes and the edges."""
        return self._nodes.finish(), self._edges.finish()


def _add_features(table: _Table, features: Sequence[Any]) -> None:
    position, slots = len(table.records), table.slots
    try:
        for slot, feature in enumerate(features):
            if frozen := freeze(feature):
                try:
                    positions, values = slots[slot][frozen[0]]
                except LookupError:
                    positions, values = table.column(slot, frozen[0])
                positions.append(position)
                values.append(frozen[1])
    except DecoderError as error:
        raise DecoderError(f"Feature {slot}: {error}.") from None


def _explain(record: Any) -> str:
    """What is wrong with a record."""
    if not isinstance(record, tuple | list) or len(record) != 7:
        return f"The decoder must yield tuples of seven, {_FORM}, not {brief(record)}."
    src, dst, kind, weight, created_at, removed_at, features = record
    integers = (
        ("src", src, range(2**63), "from 0 to 2^63-1"),
        ("dst", dst, range(NODE, 2**63), "from 0 to 2^63-1, or -1 for a node"),
        ("type", kind, range(MAX_TYPES), f"from 0 to {MAX_TYPES - 1}"),
        ("created_at", 0 if created_at is None else created_at, _INT64, "of 64 bits, or None"),
        ("removed_at", 0 if removed_at is None else removed_at, _INT64, "of 64 bits, or None"),
    )
    for name, value, allowed, words in integers:
        try:
            if operator.index(value) in allowed:
                continue
        except TypeError:
            pass
        return f"{name} must be an integer {words}, not {brief(value)}."
    if not isinstance(features, list | tuple):
        return f"features must be a list, which may be empty, not {brief(features)}."
    return f"weight must be a number, not {brief(weight)}."


_INT64 = range(-(2**63), 2**63)
