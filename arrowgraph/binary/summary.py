"""What can be told of a DeepGNN folder without knowing its dtypes."""

import os
from typing import Any

import numpy as np

from arrowgraph.binary.folder import read_graph_meta
from arrowgraph.binary.layout import KINDS, Kind
from arrowgraph.binary.mapped import Partition, map_partitions

_STEP = 1 << 18  # rows at a time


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
