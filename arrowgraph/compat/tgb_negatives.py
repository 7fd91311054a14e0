"""TGB's negatives by edge, answered as py-tgb's samplers answer.

A pickle becomes Parquet, sorted by time, of which a batch reads a row group or two. The columns are
`time`, `src`, then `dst` or `edge_type`, and the list `negatives`. The footer holds the first key
of each row group, and the size and age of the pickle.
"""

import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from arrowgraph._machine import user_cache
from arrowgraph.compat.tgb import datasets_folder
from arrowgraph.compat.unpickling import load_negatives, not_negatives
from arrowgraph.exceptions import ArgumentError, DatasetError, NotFoundError, WriteError
from arrowgraph.sampling.sorted_rows import as_rows, find_rows, floor_rows, row_order

_SECOND_VERSIONS = ("tgbl-wiki", "tgbl-review", "tgbl-coin", "tgbl-flight")
VALUES_A_GROUP = 1 << 18
_GROUPS_KEPT = 4
_FOOTER_KEY = b"arrowgraph.negatives"

Group = tuple[np.ndarray, np.ndarray, np.ndarray]  # keys, offsets into the values, values


class StoredNegatives:
    """The negatives of one split of a dataset under `root`.

    With `destinations`, the file lists what to leave out of that range, by position.
    """

    def __init__(
        self,
        dataset_name: str,
        split_mode: str,
        root: str | os.PathLike[str],
        destinations: range | None = None,
    ) -> None:
        self.dataset_name = dataset_name
        self.split_mode = split_mode
        self._typed = not dataset_name.startswith("tgbl-")
        self._destinations = destinations
        self._file = NegativeFile(pickle_path(dataset_name, split_mode, root), self._typed)

    def query_batch(
        self,
        pos_src: Any,
        pos_dst: Any,
        pos_timestamp: Any,
        edge_type: Any = None,
        split_mode: str | None = None,
    ) -> list[np.ndarray]:
        """Each edge's negative destinations, int64 and not to be written to."""
        if split_mode not in (None, self.split_mode):
            raise ArgumentError(f"These negatives are for {self.split_mode!r}, not {split_mode!r}")
        last = edge_type if self._typed else pos_dst
        keys = as_rows(*map(np.asarray, (pos_timestamp, pos_src, last)))
        found = []
        for index, values in enumerate(self._file.lists(keys)):
            if values is None:
                raise self._unknown_edge(*keys[index].tolist())
            found.append(values)
        if self._destinations is None:
            return found
        everyone = np.arange(self._destinations.start, self._destinations.stop)
        try:
            return [np.delete(everyone, positions) for positions in found]
        except IndexError:
            raise ArgumentError(
                f"{self._file.path} was made for more destinations than the {len(everyone)} from "
                "first_dst_id to last_dst_id. Pass the bounds of the whole dataset."
            ) from None

    def _unknown_edge(self, time: int, src: int, last: int) -> ArgumentError:
        edge = f"of type {last} from {src}" if self._typed else f"from {src} to {last}"
        return ArgumentError(
            f"The edge {edge} at time {time} is not among the {self.split_mode} negatives of "
            f"{self.dataset_name} ({self._file.path}). Check the active hook key, and that the "
            "graph has TGB's ids, times and split."
        )


def pickle_path(dataset_name: str, split_mode: str, root: str | os.PathLike[str]) -> Path:
    version = "_v2" if dataset_name in _SECOND_VERSIONS else ""
    folder = datasets_folder(root) / dataset_name.replace("-", "_")
    return folder / f"{dataset_name}_{split_mode}_ns{version}.pkl"


class NegativeFile:
    """The lists of one pickle. It is converted unless a Parquet file of it exists already.

    That file lies beside the pickle or, if the folder is read-only, in the user's cache. It also
    serves once the pickle has been deleted. `typed` says that keys are (time, src, edge type).
    """

    def __init__(self, pickled: Path, typed: bool) -> None:
        places = (pickled.with_suffix(".arrowgraph.parquet"), _cached_path(pickled))
        current = [path for path in places if _is_current(path, pickled)]
        writable = places[0] if os.access(pickled.parent, os.W_OK) else places[1]
        self.path = current[0] if current else _convert(pickled, writable, typed)
        self._metadata = pq.read_metadata(self.path)
        first_keys = json.loads(self._metadata.metadata[_FOOTER_KEY])["first_keys"]
        self._first_keys = np.array(first_keys, np.int64).reshape(-1, 3)
        self._groups: dict[int, Group] = {}

    def lists(self, keys: np.ndarray) -> list[np.ndarray | None]:
        """The list of each key (int64 `[n, 3]`, in the file's column order), or None. Read-only."""
        lists: list[np.ndarray | None] = [None] * len(keys)
        groups = floor_rows(self._first_keys, keys)
        for group in sorted(set(groups.tolist()) - {-1}):
            table, offsets, values = self._group(group)
            asked = np.flatnonzero(groups == group)
            rows = find_rows(table, keys[asked])
            asked, rows = asked[rows >= 0], rows[rows >= 0]
            spans = (asked.tolist(), offsets[rows].tolist(), offsets[rows + 1].tolist())
            for index, start, stop in zip(*spans, strict=True):
                lists[index] = values[start:stop]
        return lists

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_groups": {}}

    def _group(self, index: int) -> Group:
        group = self._groups.pop(index, None) or self._read(index)
        self._groups = dict([*self._groups.items(), (index, group)][-_GROUPS_KEPT:])
        return group

    def _read(self, index: int) -> Group:
        try:
            with pq.ParquetFile(
                self.path,
                metadata=self._metadata,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file:
                table = file.read_row_group(index, use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise DatasetError(
                f"{self.path} cannot be read ({error}). Delete it and make the hook again."
            ) from error
        negatives = table["negatives"].combine_chunks()
        keys = np.stack([column.to_numpy() for column in table.columns[:3]], axis=1)
        return keys, negatives.offsets.to_numpy(), negatives.values.to_numpy()


def _cached_path(pickled: Path) -> Path:
    digest = xxhash.xxh64_hexdigest(os.fsencode(pickled.resolve()))
    return user_cache() / "tgb" / f"{pickled.stem}-{digest}.parquet"


def _stamp(pickled: Path) -> list[int]:
    status = pickled.stat()
    return [status.st_size, status.st_mtime_ns]


def _is_current(path: Path, pickled: Path) -> bool:
    try:
        footer = json.loads((pq.read_metadata(path).metadata or {})[_FOOTER_KEY])
    except (OSError, KeyError, pa.ArrowInvalid):
        return False
    return not pickled.exists() or footer["pickle"] == _stamp(pickled)


def _convert(pickled: Path, dest: Path, typed: bool) -> Path:
    if not pickled.is_file():
        raise NotFoundError(
            f"{pickled} does not exist. Load the dataset with DGData.from_tgb first, or name the "
            "folder that holds TGB's datasets with root=."
        )
    stamp = _stamp(pickled)
    keys, lists = _sorted_entries(pickled, typed)
    names = ("time", "src", "edge_type" if typed else "dst")
    schema = pa.schema(
        [*((name, pa.int64()) for name in names), ("negatives", pa.list_(pa.int64()))]
    )
    staged = dest.with_name(f".{uuid.uuid4().hex}.parquet")
    try:
        dest.parent.mkdir(parents=True, exist_ok=True)
        with pq.ParquetWriter(
            staged, schema, compression="zstd", write_page_checksum=True
        ) as writer:
            first_keys = []
            for start, stop in _group_bounds(lists):
                negatives = _list_array(pickled, lists[start:stop])
                writer.write_table(pa.table([*keys[start:stop].T, negatives], schema=schema))
                first_keys.append(keys[start].tolist())
            footer = {"pickle": stamp, "first_keys": first_keys}
            writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})
        staged.replace(dest)
    except OSError as error:
        raise WriteError(f"Cannot write the negatives of {pickled} to {dest}: {error}") from error
    finally:
        staged.unlink(missing_ok=True)
    return dest


def _sorted_entries(pickled: Path, typed: bool) -> tuple[np.ndarray, list[np.ndarray]]:
    entries = load_negatives(pickled)
    try:
        keys = np.array(list(entries)).reshape(len(entries), 3)
        lists = [np.asarray(value).reshape(-1) for value in entries.values()]
    except ValueError:
        raise not_negatives(pickled, "it does not map three numbers to a list") from None
    keys = _integers(pickled, keys if typed else keys[:, [2, 0, 1]])
    order = row_order(keys)
    return keys[order], [lists[index] for index in order.tolist()]


def _group_bounds(lists: list[np.ndarray]) -> Iterator[tuple[int, int]]:
    ends = np.cumsum([len(values) + 3 for values in lists])
    start = 0
    while start < len(lists):
        stop = min(int(ends.searchsorted(ends[start] + VALUES_A_GROUP, "right")), len(lists))
        yield start, stop
        start = stop


def _list_array(pickled: Path, lists: list[np.ndarray]) -> pa.ListArray:
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    # An empty array is float64 by default, and would make the others so.
    values = np.concatenate([np.empty(0, np.int64), *(each for each in lists if len(each))])
    return pa.ListArray.from_arrays(offsets, _integers(pickled, values))


def _integers(pickled: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all() or (values % 1).any():
        raise not_negatives(pickled, "its ids and times are not all whole numbers")
    return values.astype(np.int64)
