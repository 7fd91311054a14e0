"""DeepGNN's keys in meta.json."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arrowgraph.binary.layout import KINDS, PartitionFiles
from arrowgraph.binary.partition import PartitionStats
from arrowgraph.exceptions import ArgumentError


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


def _padded(values: Sequence[Any], length: int) -> list[Any]:
    return [*values, *[0] * (length - len(values))]
