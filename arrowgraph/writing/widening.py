"""What an append's wider types and new features mean for the rows that are already stored."""

from collections.abc import Mapping

import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.storage.features import features_by_type
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.snapshot import Snapshot


def check_widening(previous: Snapshot, tables: Mapping[str, TableMeta]) -> None:
    """Raise unless all stored values fit their new types. Reads only the columns that widen."""
    for table in tables.keys() & previous.meta.tables.keys():
        for before in previous.meta.tables[table].schema:
            wider = tables[table].schema.field(before.name).type
            if before.type in (wider, pa.null()):
                continue
            try:
                for batch in previous.scan(table, [before.name]):
                    batch.column(0).cast(wider)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise InputError(
                    f"The new rows need column {before.name!r} of {table} to be {wider}, and the "
                    f"{before.type} values in the dataset do not fit in that ({error}). Give the "
                    "new column the dataset's type, or another name."
                ) from None


def outdates_binaries(before: Meta, after: Meta) -> bool:
    """Whether a stored row's slots would now hold other bytes than the earlier binaries do."""
    for table, counts in (("nodes", before.node_counts), ("edges", before.edge_counts)):
        old, new = before.tables[table], after.tables[table]
        if any(old.schema.field(f.column) != new.schema.field(f.column) for f in old.features):
            return True
        stored = set(old.schema.names)
        had, has = features_by_type(old.features), features_by_type(new.features)
        for number in (number for number, count in enumerate(counts) if count):
            gained = {feature.column for feature in has.get(number, has[None])} - {
                feature.column for feature in had.get(number, had[None])
            }
            if gained & stored:
                return True
    return False
