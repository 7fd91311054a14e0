"""A partition's records, read back in the shape that `PartitionWriter` takes."""

import os
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from arrowgraph.binary import layout
from arrowgraph.binary.folder import damaged, read_graph_meta
from arrowgraph.binary.layout import Kind, PartitionFiles
from arrowgraph.binary.mapped import Partition
from arrowgraph.binary.ragged import Ragged, to_binary

_RECORD_BYTES = 64  # a record without its features
_MAX_CHUNK_BYTES = 1 << 30  # keeps Arrow's 32-bit list offsets in range

Ranges = dict[Kind, tuple[int, int]]


def read_records(
    folder: str | os.PathLike[str], partition: int, chunk_bytes: int
) -> Iterator[pa.Table]:
    """Tables of `layout.RECORDS` in writing order, without placeholder rows.

    The files have no times for nodes or for a static graph's edges, which get 0 and -1. Edge
    weights are the stored float32. Node weights are worked out from the alias tables, so they are
    approximate; without those files, each node gets its type's mean.
    """
    meta = read_graph_meta(folder)
    with meta.unchanged():
        mapped = Partition(PartitionFiles(meta.path, partition), meta)
    yield from partition_records(mapped, chunk_bytes)


def partition_records(partition: Partition, chunk_bytes: int) -> Iterator[pa.Table]:
    weights = _node_weights(partition)
    for ranges in _chunks(partition, min(chunk_bytes, _MAX_CHUNK_BYTES)):
        node_rows, edge_rows = (np.arange(*ranges[kind]) for kind in layout.KINDS)
        owners = np.searchsorted(partition.first_edges, edge_rows, "right") - 1
        nodes = _nodes(partition, *ranges["node"], weights)
        edges = _edges(partition, *ranges["edge"], partition.nodes["id"][owners])
        order = np.argsort(np.append(node_rows, owners), kind="stable")
        declared = np.append(nodes["type"].to_numpy() != layout.PLACEHOLDER, owners >= 0)
        yield pa.concat_tables([nodes, edges]).take(order[declared[order]])


def _chunks(partition: Partition, chunk_bytes: int) -> Iterator[Ranges]:
    """The node rows and the edge rows of each stretch of the writing order."""
    rows = range(len(partition.nodes))

    def ranges(start: int, stop: int) -> Ranges:
        first, last = (
            bisect_left(rows, place, key=lambda row: row + partition.first_edges[row])
            for place in (start, stop)
        )
        return {"node": (first, last), "edge": (start - first, stop - last)}

    def size(chunk: Ranges) -> int:
        offsets = [partition.slots(kind, *bounds)[1] for kind, bounds in chunk.items()]
        return sum(each[-1] - each[0] + each.nbytes for each in offsets)

    start, end, step = 0, len(rows) + len(partition.edges), max(chunk_bytes // _RECORD_BYTES, 1)
    while start < end:
        count = min(step, end - start)
        while count > 1 and size(ranges(start, start + count)) > chunk_bytes:
            count //= 2
        yield ranges(start, start + count)
        start += count


def _nodes(partition: Partition, start: int, stop: int, weights: np.ndarray) -> pa.Table:
    rows = partition.nodes[start:stop]
    _check_ids(partition, "node", rows["id"])
    columns = [rows["id"], np.full(len(rows), layout.NODE), rows["type"], weights[start:stop]]
    columns += _no_times(len(rows))
    return pa.table(columns + _features(partition, "node", start, stop), schema=layout.RECORDS)


def _edges(partition: Partition, start: int, stop: int, src: np.ndarray) -> pa.Table:
    rows = partition.edges[start:stop]
    _check_ids(partition, "edge", rows["dst"])
    if (rows["type"] < 0).any():
        raise damaged(partition.files.edge_index, "an edge has a negative type")
    with np.errstate(invalid="ignore"):
        columns = [src, rows["dst"], rows["type"], rows["weight"].astype(np.float64)]
    if partition.lifetimes is None:
        columns += _no_times(len(rows))
    else:
        columns += [partition.lifetimes[name][start:stop] for name in ("created_at", "removed_at")]
    return pa.table(columns + _features(partition, "edge", start, stop), schema=layout.RECORDS)


def _check_ids(partition: Partition, kind: Kind, ids: np.ndarray) -> None:
    if (ids < 0).any():
        raise damaged(partition.row_file(kind), "it holds an id of 2**63 or more")


def _no_times(rows: int) -> list[np.ndarray]:
    return [np.zeros(rows, np.int64), np.full(rows, layout.NEVER)]


def _features(partition: Partition, kind: Kind, start: int, stop: int) -> list[pa.Array]:
    firsts, offsets = partition.slots(kind, start, stop)
    firsts = firsts - firsts[0]
    bounds = offsets[firsts] - offsets[0]
    data = partition.data[kind][offsets[0] : offsets[-1]]
    return [
        pa.ListArray.from_arrays(pa.array(firsts, pa.int32()), np.diff(offsets)),
        to_binary(Ragged(data, bounds[:-1], np.diff(bounds))),
    ]


def _node_weights(partition: Partition) -> np.ndarray:
    types = partition.nodes["type"]
    weights, order = np.zeros(len(types)), np.argsort(types, kind="stable")
    numbers, firsts = np.unique(types[order], return_index=True)
    for number, members in zip(numbers.tolist(), np.split(order, firsts)[1:], strict=True):
        if number == layout.PLACEHOLDER:
            continue
        weights[members] = partition.type_weight("node", number) / len(members)
        if partition.files.alias("node", number).exists():
            weights[members] *= _shares(partition, number, partition.nodes["id"][members])
    return weights


def _shares(partition: Partition, type_number: int, ids: np.ndarray) -> np.ndarray:
    """Each node's weight over its type's mean: its threshold, plus what other rows hand it."""
    table = partition.alias_rows("node", type_number, len(ids))
    path, thresholds = partition.files.alias("node", type_number), table["threshold"]
    if not np.array_equal(table["own"][:, 0], ids):
        raise damaged(path, f"its nodes are not those of {partition.files.node_map.name}")
    if not ((thresholds >= 0) & (thresholds <= 1)).all():
        raise damaged(path, "a threshold lies outside 0..1")
    shares, order = thresholds.astype(np.float64), np.argsort(ids, kind="stable")
    others = table["other"][shares < 1, 0]
    takers = order[np.searchsorted(ids, others, sorter=order).clip(max=len(ids) - 1)]
    if (ids[takers] != others).any():
        raise damaged(path, "a row's alternative is not a node of the table")
    return shares + np.bincount(takers, 1 - shares[shares < 1], len(ids))
