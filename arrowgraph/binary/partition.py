"""Writing one partition's files from tables of records, and their keys in meta.json."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary import layout
from arrowgraph.binary.alias import finish_alias_file
from arrowgraph.binary.layout import KINDS, Kind, PartitionFiles
from arrowgraph.binary.ragged import Ragged, offsets_of
from arrowgraph.exceptions import ArgumentError, InputError, WriteError
from arrowgraph.storage.features import single_array, take
from arrowgraph.storage.meta import MAX_TYPES


@dataclass
class Tally:
    """Nodes or edges: their count and summed weight by type, and the most slots that one has."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    slots: int = 0


PartitionStats = dict[Kind, Tally]


class RecordBlock:
    """Consecutive `layout.RECORDS`, one at least, as the rows of a partition's files.

    Its offsets count from its own start, so that blocks can be made side by side.
    """

    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        columns = {name: single_array(table.column(name)) for name in layout.RECORDS.names}
        src, dst, types = (columns[name].to_numpy() for name in ("src", "dst", "type"))
        is_node = dst == layout.NODE
        opens_row = is_node | (src != np.append(-1, src[:-1]))
        edge_types = np.where(is_node, -1, types)
        _check(src, dst, types, edge_types, opens_row)
        # The source and the edge type, which is -1 for a node.
        self.first, self.last = ((int(src[at]), int(edge_types[at])) for at in (0, -1))
        slot_counts = pc.list_value_length(columns["slot_sizes"]).to_numpy()
        nodes, edges, opening = map(np.flatnonzero, (is_node, ~is_node, opens_row))
        self.kinds: dict[Kind, _KindBlock] = {
            kind: _KindBlock(kind, rows, columns, int(slot_counts[rows].max()))
            for kind, rows in zip(KINDS, (nodes, edges), strict=True)
            if len(rows)
        }
        declared = is_node[opening]
        self.node_rows = np.empty(len(opening), layout.NODE_ROW)
        self.node_rows["id"] = src[opening]
        self.node_rows["type"] = np.where(declared, types[opening], layout.PLACEHOLDER)
        self.first_edges = opening - offsets_of(declared)[:-1]
        self.node_slots = offsets_of(slot_counts[opening] * declared)
        self.edge_slots = offsets_of(slot_counts[edges])
        self.edge_rows = np.empty(len(edges), layout.EDGE_ROW)
        self.lifetimes = np.empty(len(edges), layout.LIFETIME)
        with np.errstate(over="ignore"):
            for name in ("dst", "type", "weight"):
                self.edge_rows[name] = columns[name].to_numpy()[edges]
        for name in ("created_at", "removed_at"):
            self.lifetimes[name] = columns[name].to_numpy()[edges]


class _KindBlock:
    """The features and the alias rows, by type, of a block's nodes or of its edges."""

    def __init__(
        self, kind: Kind, rows: np.ndarray, columns: dict[str, pa.Array], most_slots: int
    ) -> None:
        self.most_slots = most_slots
        self.offsets, self.data = np.zeros(1, np.int64), np.empty(0, np.uint8)
        if most_slots:
            self.offsets = offsets_of(take(columns["slot_sizes"], rows).flatten().to_numpy())
            payload = Ragged.from_arrow(columns["payload"])
            if payload.sizes.sum() != self.offsets[-1]:  # the other kind has bytes in between
                payload = Ragged.from_arrow(columns["payload"].take(rows))
            self.data = payload.data[payload.starts[0] :][: self.offsets[-1]]
        self.types, weights = (columns[name].to_numpy()[rows] for name in ("type", "weight"))
        self.weights = np.where((weights > 0) & (weights <= np.finfo(np.float32).max), weights, 0.0)
        self.counts = np.bincount(self.types)
        order: slice | np.ndarray = slice(None)
        if self.counts.max() < len(rows):
            order = np.argsort(self.types.astype(np.uint16), kind="stable")
        self.alias_rows = np.zeros(len(rows), layout.ALIAS_ROW[kind])
        for position, name in enumerate(("src", "dst") if kind == "edge" else ("src",)):
            self.alias_rows["own"][:, position] = columns[name].to_numpy()[rows[order]]
        self.alias_rows["threshold"] = self.weights[order]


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
        if table.num_rows:
            self.append(RecordBlock(table))

    def append(self, block: RecordBlock) -> None:
        files, (src, edge_type) = self._files, block.first
        goes_on = int(src == self._last_src and edge_type >= 0)  # its first row exists already
        if goes_on and edge_type < self._last_edge_type:
            raise types_out_of_order(src, self._last_edge_type, edge_type)
        node_rows = block.node_rows[goes_on:]
        node_rows["row"] = self._node_rows + np.arange(len(node_rows))
        block.edge_rows["slot"] = self._slots["edge"] + block.edge_slots[:-1]
        with self._reporting():
            _append(files.node_map, node_rows)
            _append(files.node_index, self._slots["node"] + block.node_slots[goes_on:-1])
            _append(files.neighbors, self._edge_rows + block.first_edges[goes_on:])
            _append(files.edge_index, block.edge_rows)
            if self._temporal:
                _append(files.timestamps, block.lifetimes)
            for kind, own in block.kinds.items():
                _append(files.feature_index(kind), self._bytes[kind] + own.offsets[:-1])
                _append(files.feature_data(kind), own.data)
                self._bytes[kind] += len(own.data)
                self._tally(kind, own)
        self._node_rows += len(node_rows)
        self._edge_rows += len(block.edge_rows)
        self._slots["node"] += int(block.node_slots[-1])
        self._slots["edge"] += int(block.edge_slots[-1])
        self._last_src, self._last_edge_type = block.last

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

    def _tally(self, kind: Kind, block: _KindBlock) -> None:
        tally = self.stats[kind]
        known, more = len(tally.counts), (0, max(len(block.counts) - len(tally.counts), 0))
        tally.counts, tally.weights = np.pad(tally.counts, more), np.pad(tally.weights, more)
        tally.counts[: len(block.counts)] += block.counts
        np.add.at(tally.weights, block.types, block.weights)  # one by one, to round as DeepGNN does
        tally.slots = max(tally.slots, block.most_slots)
        if kind not in self._samplers:
            return
        for number in range(known, len(tally.counts)):
            _create(self._files.alias(kind, number))
        bounds = offsets_of(block.counts)
        for number in np.flatnonzero(block.counts).tolist():
            rows = block.alias_rows[bounds[number] : bounds[number + 1]]
            _append(self._files.alias(kind, number), rows)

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


def _check(
    src: np.ndarray,
    dst: np.ndarray,
    types: np.ndarray,
    edge_types: np.ndarray,
    opens_row: np.ndarray,
) -> None:
    if src.min() < 0 or dst.min() < layout.NODE:
        raise InputError(f"Node id {min(src.min(), dst.min())} is negative.")
    if types.min() < 0 or types.max() >= MAX_TYPES:
        raise type_out_of_range(types.min() if types.min() < 0 else types.max())
    for at in np.flatnonzero((types[1:] < edge_types[:-1]) & ~opens_row[1:])[:1]:
        raise types_out_of_order(src[at + 1], edge_types[at], types[at + 1])


def _create(path: Path) -> None:
    # Emptying the old file instead would crash every process that has it mapped.
    path.unlink(missing_ok=True)
    path.touch()


def _append(path: Path, values: np.ndarray | np.generic) -> None:
    with path.open("ab") as file:
        file.write(np.atleast_1d(values).view(np.uint8).data)


def _padded(values: Sequence[Any], length: int) -> list[Any]:
    return [*values, *[0] * (length - len(values))]


def deepgnn_keys(
    folder: str | os.PathLike[str],
    stats: Mapping[int, PartitionStats],
    *,
    watermark: int | None,
    previous: Mapping[str, Any] | None = None,
    node_type_count: int = 0,
    edge_type_count: int = 0,
) -> dict[str, Any]:
    """The keys for the partitions of `previous` and the new ones in `stats`, together.

    The engine wants an alias file for each type in each partition, so this also creates in
    `folder` the empty ones that new partitions lack, and that old ones lack for new types. The
    type counts are lower bounds. A temporal graph's watermark is raised to 0, since a negative
    one means static.
    """
    previous = previous or {}
    old = previous.get("partitions", {})
    numbers = range(len(old) + len(stats))
    if sorted(stats) != list(numbers[len(old) :]):
        raise ArgumentError(
            f"Partitions are numbered without gaps from {len(old)}, not {sorted(stats)}."
        )
    partitions: dict[str, dict[str, list[float]]] = {str(number): {} for number in numbers}
    keys: dict[str, Any] = {"binary_data_version": "v2"}
    for kind, at_least in zip(KINDS, (node_type_count, edge_type_count), strict=True):
        weights = [old[str(number)][f"{kind}_weight"] for number in range(len(old))]
        tallies = [stats[number][kind] for number in sorted(stats)]
        weights += [tally.weights.tolist() for tally in tallies]
        types = max([at_least, *map(len, weights)])
        for number, own in enumerate(weights):
            partitions[str(number)][f"{kind}_weight"] = _padded(own, types)
            for missing in range(len(own), types):
                PartitionFiles(Path(folder), number).alias(kind, missing).write_bytes(b"")
        counts = [previous.get(f"{kind}_count_per_type", [])]
        counts += [tally.counts.tolist() for tally in tallies]
        per_type = list(map(sum, zip(*(_padded(each, types) for each in counts), strict=True)))
        slots = [previous.get(f"{kind}_feature_count", 0), *(tally.slots for tally in tallies)]
        keys[f"{kind}_count"] = sum(per_type)
        keys[f"{kind}_type_count"] = types
        keys[f"{kind}_feature_count"] = max(slots)
        keys[f"{kind}_count_per_type"] = per_type
    keys["partitions"] = partitions
    latest = -1 if watermark is None else max(int(watermark), 0)
    keys["watermark"] = max(latest, previous.get("watermark", -1))
    return keys
