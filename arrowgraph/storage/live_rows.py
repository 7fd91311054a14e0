"""A table's live rows, read without SQL."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arrowgraph.storage.meta import DataFile, count_rows
from arrowgraph.storage.snapshot import Snapshot


class LiveRows:
    """Reads the tombstones once, for any number of scans. It pickles."""

    def __init__(self, snapshot: Snapshot, table: str) -> None:
        self._snapshot, self._table = snapshot, table
        self._stored = stored = snapshot.meta.tables[table]
        self._dead: dict[int, np.ndarray] = {}
        if stored.deletes:
            order = [("version", "ascending"), (stored.number, "ascending")]
            dead = snapshot.tombstones(table).sort_by(order)
            versions, starts = np.unique(dead["version"].to_numpy(), return_index=True)
            numbers = np.split(dead[stored.number].to_numpy(), starts[1:])
            self._dead = dict(zip(versions.tolist(), numbers, strict=True))
        self._declared = None
        if count_rows(stored.declaring):  # an erasure may have emptied them
            batches = snapshot.scan(table, ["id"], stored.declaring)
            self._declared = np.sort(np.concatenate([each["id"].to_numpy() for each in batches]))

    def scan(
        self, columns: Sequence[str] | None = None, files: Sequence[DataFile] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """As `Snapshot.scan`, without the dead rows. No batch is empty."""
        number = self._stored.number
        names = self._stored.schema.names if columns is None else list(columns)
        for file in self._stored.files if files is None else files:
            dead = self._dead.get(file.version)
            if dead is None and self._declared is None:
                yield from self._snapshot.scan(self._table, names, [file])
                continue
            needed = dict.fromkeys([*names, number, *["declared"] * (dead is None)])
            for batch in self._snapshot.scan(self._table, list(needed), [file]):
                numbers = batch[number].to_numpy()
                if dead is not None:
                    live = ~among(numbers, dead)
                elif self._declared is not None:
                    live = np.asarray(batch["declared"]) | ~among(numbers, self._declared)
                if live.any():
                    yield batch.select(names) if live.all() else batch.select(names).filter(live)


def among(numbers: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Whether each of `numbers` is in `ascending`."""
    if not len(ascending):
        return np.zeros(len(numbers), bool)
    places = np.minimum(np.searchsorted(ascending, numbers), len(ascending) - 1)
    return np.asarray(ascending[places] == numbers)
