"""The names and row layouts of DeepGNN's v2 files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

Kind = Literal["node", "edge"]
KINDS: tuple[Kind, Kind] = ("node", "edge")

NODE = -1  # the `dst` of a node record
PLACEHOLDER = -1  # the type of a node row that only owns edges
NEVER = -1  # the `removed_at` of an edge that stays

# Offsets and ids are unsigned on disk. Read as signed, a damaged offset is merely out of range.
OFFSET = np.dtype("<i8")
NODE_ROW = np.dtype([("id", "<i8"), ("row", "<i8"), ("type", "<i4")])
EDGE_ROW = np.dtype([("dst", "<i8"), ("slot", "<i8"), ("type", "<i4"), ("weight", "<f4")])
LIFETIME = np.dtype([("created_at", "<i8"), ("removed_at", "<i8")])
ALIAS_ROW = {
    kind: np.dtype([("own", "<i8", (ids,)), ("other", "<i8", (ids,)), ("threshold", "<f4")])
    for kind, ids in zip(KINDS, (1, 2), strict=True)
}

# Records in writing order. `payload` is a row's slots end to end, and `slot_sizes` their lengths.
RECORDS = pa.schema(
    [
        ("src", pa.int64()),
        ("dst", pa.int64()),
        ("type", pa.int32()),
        ("weight", pa.float64()),
        ("created_at", pa.int64()),
        ("removed_at", pa.int64()),
        ("slot_sizes", pa.list_(pa.int64())),
        ("payload", pa.large_binary()),
    ]
)


@dataclass(frozen=True)
class PartitionFiles:
    """Where each file of one partition lies."""

    folder: Path
    number: int

    @property
    def node_map(self) -> Path:
        return self._path("node", "map")

    @property
    def node_index(self) -> Path:
        return self._path("node", "index")

    @property
    def neighbors(self) -> Path:
        return self._path("neighbors", "index")

    @property
    def edge_index(self) -> Path:
        return self._path("edge", "index")

    @property
    def timestamps(self) -> Path:
        return self._path("edge", "timestamp")

    def feature_index(self, kind: Kind) -> Path:
        return self._path(f"{kind}_features", "index")

    def feature_data(self, kind: Kind) -> Path:
        return self._path(f"{kind}_features", "data")

    def alias(self, kind: Kind, type_number: int) -> Path:
        return self.folder / f"{kind}_{type_number}_{self.number}.alias"

    def _path(self, stem: str, suffix: str) -> Path:
        return self.folder / f"{stem}_{self.number}_0.{suffix}"


def partition_of(name: str) -> int:
    """The number in the name of one of `PartitionFiles`."""
    stem, _, suffix = name.partition(".")
    return int(stem.split("_")[-1 if suffix == "alias" else -2])
