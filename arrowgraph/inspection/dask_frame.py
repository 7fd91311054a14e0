"""The edges as a Dask DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from arrowgraph._optional import require
from arrowgraph.storage.connection import Database
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import view_query


def to_dask(snapshot: Snapshot) -> Any:
    frames = require("dask.dataframe", "to_dask()", "'dask[dataframe]'")
    read = _EdgeReader(snapshot)
    files = list(snapshot.meta.tables["edges"].files)
    return frames.from_map(read, files, meta=read(None), label="edges", enforce_metadata=False)


@dataclass(frozen=True)
class _EdgeReader:
    snapshot: Snapshot

    def __dask_tokenize__(self) -> tuple[str, str, int]:
        return str(self.snapshot.path), self.snapshot.meta.dataset_id, self.snapshot.meta.version

    def __call__(self, file: DataFile | None, columns: Sequence[str] | None = None) -> Any:
        """One file's rows of the `edges` view. Arrow dtypes are the same with and without nulls."""
        import pandas

        meta = self.snapshot.meta
        batches = self.snapshot.scan("edges", files=[file] if file else [])
        with Database() as database:
            cursor = database.cursor()
            cursor.register("stored", pa.Table.from_batches(batches, meta.tables["edges"].schema))
            rows = cursor.sql(view_query(meta, "edges", "stored")).to_arrow_table()
        return (rows if columns is None else rows.select(columns)).to_pandas(
            types_mapper=lambda kind: (
                None if pa.types.is_dictionary(kind) else pandas.ArrowDtype(kind)
            )
        )
