"""Writing one partition's files from tables of records."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary import layout
from arrowgraph.binary.alias import finish_alias_file
from arrowgraph.binary.layout import KINDS, Kind, PartitionFiles
from arrowgraph.binary.ragged import Ragged, offsets_of
from arrowgraph.exceptions import InputError, WriteError
from arrowgraph.storage.features import single_array, take
from arrowgraph.storage.meta import MAX_TYPES


@dataclass
class Tally:
    """Nodes or edges: their count and summed weight by type, and the most slots that one has."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    slots: int = 0


PartitionStats = dict[Kind, Tally]


class PartitionWriter:
    """Writes tables of `layout.RECORDS`, in bounded memory, and holds no file open between calls.

    Records come in writing order: a node, then its edges by type. Those edges may go on in the
    next table. A source that no node record precedes gets a placeholder row. For sampling, a
    weight that is negative or not finite counts as 0.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        partition: int,
        *,
        watermark: int | None,
        samplers: Collection[Kind] = KINDS,
    ) -> None:
        self.stats: PartitionStats = {kind: Tally() for kind in KINDS}
        self._files = files = PartitionFiles(Path(folder), partition)
        self._temporal = watermark is not None
        self._samplers = samplers
        self._node_rows = self._edge_rows = 0
        self._slots = dict.fromkeys(KINDS, 0)
        self._bytes = dict.fromkeys(KINDS, 0)
        self._last_src, self._last_edge_type = -1, -1
        with self._reporting():
            for path in self.appended_files:
                _create(path)
            if watermark is not None:
                _append(files.timestamps, np.int64(watermark))

    @property
    def appended_files(self) -> list[Path]:
        """The files whose bytes are never changed once written: all but the alias tables."""
        files = self._files
        paths = [files.node_map, files.node_index, files.neighbors, files.edge_index]
        paths += [*map(files.feature_index, KINDS), *map(files.feature_data, KINDS)]
        return paths + [files.timestamps] * self._temporal

    def write(self, table: pa.Table | pa.RecordBatch) -> None:
        if not table.num_rows:
            return
        columns = {name: single_array(table.column(name)) for name in layout.RECORDS.names}
        src, dst, types = (columns[name].to_numpy() for name in ("src", "dst", "type"))
        is_node = dst == layout.NODE
        opens_row = is_node | (src != np.append(self._last_src, src[:-1]))
        self._check(src, dst, types, opens_row)
        slot_counts = pc.list_value_length(columns["slot_sizes"]).to_numpy()
        nodes, edges = np.flatnonzero(is_node), np.flatnonzero(~is_node)
        weights = columns["weight"].to_numpy()
        with self._reporting():
            self._write_node_rows(np.flatnonzero(opens_row), is_node, src, types, slot_counts)
            self._write_edge_rows(edges, columns, slot_counts[edges])
            for kind, rows, ids in zip(KINDS, (nodes, edges), ([src], [src, dst]), strict=True):
                if len(rows):
                    self._tally(kind, [each[rows] for each in ids], types[rows], weights[rows])
                    self._write_features(kind, rows, columns, int(slot_counts[rows].max()))
        self._last_src, self._last_edge_type = src[-1], -1 if is_node[-1] else types[-1]

    def close(self) -> PartitionStats:
        """Write the trailers and the alias tables. Call it once."""
        files = self._files
        with self._reporting():
            _append(files.node_index, np.int64(self._slots["node"]))
            _append(files.neighbors, np.int64(self._edge_rows))
            _append(files.edge_index, np.array([(0, self._slots["edge"], 0, -1)], layout.EDGE_ROW))
            for kind in KINDS:
                _append(files.feature_index(kind), np.int64(self._bytes[kind]))
            for kind in self._samplers:
                for number in range(len(self.stats[kind].counts)):
                    finish_alias_file(files.alias(kind, number), kind)
        return self.stats

    def _check(
        self, src: np.ndarray, dst: np.ndarray, types: np.ndarray, opens_row: np.ndarray
    ) -> None:
        if src.min() < 0 or dst.min() < layout.NODE:
            raise InputError(f"Node id {min(src.min(), dst.min())} is negative.")
        if types.min() < 0 or types.max() >= MAX_TYPES:
            raise type_out_of_range(types.min() if types.min() < 0 else types.max())
        before = np.append(self._last_edge_type, np.where(dst == layout.NODE, -1, types)[:-1])
        for at in np.flatnonzero((types < before) & ~opens_row)[:1]:
            raise types_out_of_order(src[at], before[at], types[at])

    def _write_node_rows(
        self,
        opening: np.ndarray,
        is_node: np.ndarray,
        src: np.ndarray,
        types: np.ndarray,
        slot_counts: np.ndarray,
    ) -> None:
        declared = is_node[opening]
        rows = np.empty(len(opening), layout.NODE_ROW)
        rows["id"] = src[opening]
        rows["row"] = self._node_rows + np.arange(len(opening))
        rows["type"] = np.where(declared, types[opening], layout.PLACEHOLDER)
        first_slots = self._slots["node"] + offsets_of(slot_counts[opening] * declared)
        _append(self._files.node_map, rows)
        _append(self._files.node_index, first_slots[:-1])
        _append(self._files.neighbors, self._edge_rows + opening - offsets_of(declared)[:-1])
        self._node_rows += len(opening)
        self._slots["node"] = int(first_slots[-1])

    def _write_edge_rows(
        self, edges: np.ndarray, columns: dict[str, pa.Array], slot_counts: np.ndarray
    ) -> None:
        rows = np.empty(len(edges), layout.EDGE_ROW)
        first_slots = self._slots["edge"] + offsets_of(slot_counts)
        rows["slot"] = first_slots[:-1]
        with np.errstate(over="ignore"):
            for name in ("dst", "type", "weight"):
                rows[name] = columns[name].to_numpy()[edges]
        _append(self._files.edge_index, rows)
        if self._temporal:
            lifetimes = np.empty(len(edges), layout.LIFETIME)
            for name in ("created_at", "removed_at"):
                lifetimes[name] = columns[name].to_numpy()[edges]
            _append(self._files.timestamps, lifetimes)
        self._edge_rows += len(edges)
        self._slots["edge"] = int(first_slots[-1])

    def _write_features(
        self, kind: Kind, rows: np.ndarray, columns: dict[str, pa.Array], most_slots: int
    ) -> None:
        if not most_slots:
            return
        self.stats[kind].slots = max(self.stats[kind].slots, most_slots)
        sizes = take(columns["slot_sizes"], rows).flatten().to_numpy()
        offsets = offsets_of(sizes)
        payload = Ragged.from_arrow(columns["payload"])
        if payload.sizes.sum() != offsets[-1]:  # the other kind has bytes in between
            payload = Ragged.from_arrow(take(columns["payload"], rows))
        _append(self._files.feature_index(kind), self._bytes[kind] + offsets[:-1])
        _append(self._files.feature_data(kind), payload.data[payload.starts[0] :][: offsets[-1]])
        self._bytes[kind] += int(offsets[-1])

    def _tally(
        self, kind: Kind, ids: list[np.ndarray], types: np.ndarray, weights: np.ndarray
    ) -> None:
        tally = self.stats[kind]
        known = len(tally.counts)
        counts = np.bincount(types, minlength=known)
        weights = np.where((weights > 0) & (weights <= np.finfo(np.float32).max), weights, 0.0)
        tally.counts = np.pad(tally.counts, (0, len(counts) - known)) + counts
        tally.weights = np.pad(tally.weights, (0, len(counts) - known))
        np.add.at(tally.weights, types, weights)
        if kind not in self._samplers:
            return
        for number in range(known, len(counts)):
            _create(self._files.alias(kind, number))
        order = (
            np.argsort(types.astype(np.uint16), kind="stable")
            if counts.max() < len(types)
            else slice(None)
        )
        rows = np.zeros(len(types), layout.ALIAS_ROW[kind])
        for position, column in enumerate(ids):
            rows["own"][:, position] = column[order]
        rows["threshold"] = weights[order]
        bounds = offsets_of(counts)
        for number in np.flatnonzero(counts).tolist():
            _append(self._files.alias(kind, number), rows[bounds[number] : bounds[number + 1]])

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WriteError(
                f"Cannot write partition {self._files.number} in {self._files.folder}: {error}"
            ) from error


def type_out_of_range(number: int) -> InputError:
    return InputError(
        f"Type {number} is outside 0..{MAX_TYPES - 1}. Number the types from 0: each "
        "number up to the largest costs a file."
    )


def types_out_of_order(src: int, before: int, after: int) -> InputError:
    return InputError(
        f"Node {src} has an edge of type {after} after one of type {before}. Sort each node's "
        "edges by type, or use arrowgraph.convert, which takes records in any order."
    )


def _create(path: Path) -> None:
    # Emptying the old file instead would crash every process that has it mapped.
    path.unlink(missing_ok=True)
    path.touch()


def _append(path: Path, values: np.ndarray | np.generic) -> None:
    with path.open("ab") as file:
        file.write(np.atleast_1d(values).view(np.uint8).data)
