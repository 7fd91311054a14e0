"""A folder's partitions, mapped read-only and checked, and what they tell without dtypes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.binary import layout
from arrowgraph.binary.folder import GraphMeta, damaged, read_graph_meta
from arrowgraph.binary.layout import KINDS, Kind, PartitionFiles
from arrowgraph.exceptions import DatasetError, NotFoundError
from arrowgraph.storage.meta_file import META_NAME

_STEP = 1 << 18  # rows at a time


class Partition:
    """Opening checks every file's size and every node's row; it reads no edge and no feature.

    `first_edges` and `first_slots[kind]` have an entry for each row and a last one for the end.
    `edges` omits the trailer. Where meta.json counts no features, every row has no slots.
    """

    def __init__(self, files: PartitionFiles, meta: GraphMeta) -> None:
        self.files, self._meta = files, meta
        self.nodes = map_rows(files.node_map, layout.NODE_ROW)
        self.first_edges = map_rows(files.neighbors, layout.OFFSET)
        node_slots = map_rows(files.node_index, layout.OFFSET)
        edge_rows = map_rows(files.edge_index, layout.EDGE_ROW)
        for path, entries in ((files.neighbors, self.first_edges), (files.node_index, node_slots)):
            _check_match(path, len(entries) - 1, files.node_map, len(self.nodes), "node rows")
            _check_ascending(path, entries, entries[-1], start=0)
        _check_match(
            files.edge_index, len(edge_rows) - 1, files.neighbors, self.first_edges[-1], "edges"
        )
        numbered = np.array_equal(self.nodes["row"], np.arange(len(self.nodes)))
        if not numbered or (self.nodes["type"] < layout.PLACEHOLDER).any():
            raise damaged(files.node_map, "a row has a wrong number or a negative type")
        self.edges = edge_rows[:-1]
        self.lifetimes = self._map_lifetimes() if meta.temporal else None
        self.first_slots: dict[Kind, np.ndarray] = {"node": node_slots, "edge": edge_rows["slot"]}
        self.offsets: dict[Kind, np.ndarray] = {}
        self.data: dict[Kind, np.ndarray] = {}
        for kind in KINDS:
            self._map_features(kind)

    def row_file(self, kind: Kind) -> Path:
        """The file that lists the nodes, or the edges."""
        return self.files.node_map if kind == "node" else self.files.edge_index

    def slot_file(self, kind: Kind) -> Path:
        """The file that holds `first_slots[kind]`."""
        return self.files.node_index if kind == "node" else self.files.edge_index

    def slots(self, kind: Kind, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """For these rows: `first_slots`, and the byte offsets of the slots. Both are checked."""
        firsts, offsets = self.first_slots[kind][start : stop + 1], self.offsets[kind]
        _check_ascending(self.slot_file(kind), firsts, len(offsets) - 1)
        offsets = offsets[firsts[0] : firsts[-1] + 1]
        _check_ascending(self.files.feature_index(kind), offsets, len(self.data[kind]))
        return firsts, offsets

    def alias_rows(self, kind: Kind, type_number: int, members: int) -> np.ndarray:
        """The alias table of a type that has `members` rows in this partition."""
        path = self.files.alias(kind, type_number)
        rows = map_rows(path, layout.ALIAS_ROW[kind])
        _check_match(
            path, len(rows), self.row_file(kind), members, f"{kind}s of type {type_number}"
        )
        return rows

    def type_weight(self, kind: Kind, type_number: int) -> float:
        """The summed weight of a type in this partition, which only meta.json has."""
        weights = self._meta.weights.get(self.files.number, {}).get(kind, [])
        if type_number >= len(weights) or not 0 <= weights[type_number] < np.inf:
            raise damaged(
                self._meta.path / META_NAME,
                f"partition {self.files.number} has no usable {kind}_weight for type {type_number}",
            )
        return weights[type_number]

    def _map_lifetimes(self) -> np.ndarray:
        path = self.files.timestamps
        words = map_rows(path, layout.OFFSET)
        _check_match(path, len(words) - 1, self.files.edge_index, 2 * len(self.edges), "times")
        return words[1:].view(layout.LIFETIME)

    def _map_features(self, kind: Kind) -> None:
        if not self._meta.feature_count(kind):
            self.first_slots[kind] = np.broadcast_to(np.int64(0), self.first_slots[kind].shape)
            self.offsets[kind], self.data[kind] = np.zeros(1, np.int64), np.zeros(0, np.uint8)
            return
        index_path, data_path = self.files.feature_index(kind), self.files.feature_data(kind)
        offsets = self.offsets[kind] = map_rows(index_path, layout.OFFSET)
        data = self.data[kind] = map_rows(data_path, np.dtype(np.uint8))
        slots = self.first_slots[kind][-1]
        _check_match(index_path, len(offsets) - 1, self.slot_file(kind), slots, "slots")
        _check_match(data_path, len(data), index_path, offsets[-1], "bytes")


def map_partitions(meta: GraphMeta) -> list[Partition]:
    with meta.unchanged():
        return [Partition(PartitionFiles(meta.path, number), meta) for number in meta.weights]


def map_rows(path: Path, row: np.dtype) -> np.ndarray:
    """The whole file. Unlike `mmap`'s, Arrow's maps keep no descriptor: partitions may be many."""
    try:
        with pa.memory_map(str(path)) as file:
            buffer = file.read_buffer()
    except FileNotFoundError:
        raise NotFoundError(f"{path} is missing. Restore it, or write the graph again.") from None
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error}") from error
    if buffer.size % row.itemsize:
        raise damaged(path, f"its {buffer.size:,} bytes are not whole rows of {row.itemsize}")
    return np.frombuffer(buffer, row)


def _check_match(path: Path, found: int, other: Path, expected: int, things: str) -> None:
    if found != expected or found < 0:
        raise damaged(
            path,
            f"it has {max(found, 0):,} {things} where {other.name} calls for {expected:,}; one of "
            "the two is cut short, unfinished or of another graph",
        )


def _check_ascending(path: Path, entries: np.ndarray, end: int, start: int | None = None) -> None:
    in_range = entries[0] >= 0 and entries[-1] <= end and start in (None, entries[0])
    if not in_range or (entries[1:] < entries[:-1]).any():
        raise bad_offsets(path)


def bad_offsets(path: Path) -> DatasetError:
    return damaged(path, "its offsets go backwards or out of range")


def summarize(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """meta.json's counts, and each feature slot's byte lengths.

    `node_slots` and `edge_slots` list `{"slot", "rows", "min_bytes", "max_bytes"}` for each slot
    that holds anything, over the rows where it does. `watermark` is None for a static graph.
    """
    meta = read_graph_meta(folder)
    partitions = map_partitions(meta)
    return {
        "node_count": meta.node_count,
        "edge_count": meta.edge_count,
        "node_count_per_type": meta.node_count_per_type,
        "edge_count_per_type": meta.edge_count_per_type,
        "partition_count": meta.partition_count,
        "watermark": meta.watermark if meta.temporal else None,
        **{f"{kind}_slots": _slot_lengths(partitions, kind) for kind in KINDS},
    }


def _slot_lengths(partitions: list[Partition], kind: Kind) -> list[dict[str, int]]:
    rows = least = most = np.zeros(0, np.int64)
    for partition in partitions:
        for start in range(0, len(partition.first_slots[kind]) - 1, _STEP):
            firsts, offsets = partition.slots(kind, start, start + _STEP)
            slots = np.arange(firsts[0], firsts[-1]) - np.repeat(firsts[:-1], np.diff(firsts))
            sizes = np.diff(offsets)
            slots, sizes = slots[sizes > 0], sizes[sizes > 0]
            counts = np.bincount(slots, minlength=len(rows))
            added = (0, len(counts) - len(rows))
            rows, most = np.pad(rows, added) + counts, np.pad(most, added)
            least = np.pad(least, added, constant_values=np.iinfo(np.int64).max)
            np.minimum.at(least, slots, sizes)
            np.maximum.at(most, slots, sizes)
    found = np.column_stack([np.arange(len(rows)), rows, least, most])[rows > 0].tolist()
    names = ("slot", "rows", "min_bytes", "max_bytes")
    return [dict(zip(names, values, strict=True)) for values in found]
