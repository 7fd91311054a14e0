"""Graph records in Arrow form: what decoders and DeepGNN folders give to the conversion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

_SLOT = b"arrowgraph.slot"

# `row` is the record's 1-based place in its file. A null time means "none" or "never".
NODE_FIELDS = (
    pa.field("row", pa.int64()),
    pa.field("src", pa.int64()),
    pa.field("type", pa.int32()),
    pa.field("weight", pa.float64()),
    pa.field("created_at", pa.int64()),
    pa.field("removed_at", pa.int64()),
)
EDGE_FIELDS = (*NODE_FIELDS, pa.field("dst", pa.int64()))


@dataclass(frozen=True)
class RecordChunk:
    """Node and edge records, each table in arrival order.

    `nodes` has `NODE_FIELDS` and `edges` has `EDGE_FIELDS`; feature columns follow, each made by
    `slot_field`. A slot has one column for each Arrow type that it takes, all under one name, and
    a row is null in all but one of them. Edges have already inherited their node's times. The
    other attributes are as in `Chunk`.
    """

    nodes: pa.Table
    edges: pa.Table
    origin: str
    unit: str = "record"
    rejects: Sequence[tuple[int, str]] = ()
    progress: float | None = None


def slot_field(slot: int, arrow_type: pa.DataType, name: str | None = None) -> pa.Field:
    """The column of one feature slot. `storage.feature_types` has the type of each kind."""
    return pa.field(name or f"feature_{slot}", arrow_type, metadata={_SLOT: str(slot)})


def slot_of(column: pa.Field) -> int | None:
    """The slot that `slot_field` recorded, if any."""
    slot = (column.metadata or {}).get(_SLOT)
    return None if slot is None else int(slot)
