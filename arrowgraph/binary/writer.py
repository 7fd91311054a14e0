"""`BinaryWriter`: one partition from a stream of DeepGNN's 7-tuples."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.binary import layout
from arrowgraph.binary.layout import KINDS, NEVER, NODE, Kind
from arrowgraph.binary.partition import (
    PartitionWriter,
    Tally,
    type_out_of_range,
    types_out_of_order,
)
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    InputError,
    NotFoundError,
    UsageError,
)
from arrowgraph.storage.meta import MAX_TYPES
from arrowgraph.storage.meta_file import is_dataset

_BUFFER_RECORDS = 16_384
_BUFFER_BYTES = 16 << 20
_INT64_END = 2**63


class BinaryWriter:
    """Writes partition `suffix` into `folder`, byte for byte as DeepGNN's class of this name.

    A watermark, the latest known time, makes the graph temporal. The caller writes meta.json from
    the attributes; `arrowgraph.convert` does all of that, from records in any order.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        suffix: int | str,
        skip_node_sampler: bool = False,
        skip_edge_sampler: bool = False,
        watermark: int | None = None,
    ) -> None:
        if not str(suffix).isdecimal():
            raise ArgumentError(f"suffix is a partition's number, such as 0; it is {suffix!r}.")
        if not Path(folder).is_dir():
            raise NotFoundError(f"There is no folder {folder}. Create it first.")
        if is_dataset(Path(folder)):
            raise ArgumentError(
                f"{folder} is a dataset, whose binaries must match its Parquet. Add to it with "
                "arrowgraph.convert(..., mode='append'), or write into another folder."
            )
        self.folder, self.suffix, self.watermark = folder, suffix, watermark
        self.skip_node_sampler, self.skip_edge_sampler = skip_node_sampler, skip_edge_sampler
        self.is_temporal = watermark is not None
        skipped = {"node": skip_node_sampler, "edge": skip_edge_sampler}
        samplers = [kind for kind in KINDS if not skipped[kind]]
        self._writer = PartitionWriter(folder, int(suffix), watermark=watermark, samplers=samplers)
        self._rows: list[tuple[Any, ...]] = []
        self._buffered_bytes = 0
        self._last_src, self._last_edge_type = -1, -1
        self._closed = False

    def add(self, data: Iterable[tuple[Any, ...]]) -> None:
        """Add `(src, dst, type, weight, created_at, removed_at, features)` records.

        A node (`dst` = -1) comes before its edges, and those in order of type. An edge's time of
        None or 0 takes that of the latest node in the same call. A feature is an array, text,
        bytes, a sparse `(coordinates, values)` pair or None. A refused record changes nothing.
        """
        if self._closed:
            raise UsageError(f"The writer of partition {self.suffix} is closed.")
        node_times = (0, NEVER)
        for record in data:
            src, dst, number, weight, created, removed, features = _fields(record)
            if dst == NODE:
                times = node_times = (created or 0, removed or NEVER)
            else:
                times = (created or node_times[0], removed or node_times[1])
                if times[0] < node_times[0] or NEVER != node_times[1] < times[1]:
                    raise InputError(
                        f"Edge {src} -> {dst} has the times {times}, outside its node's "
                        f"{node_times}. Give the node an earlier creation or a later removal."
                    )
                if src == self._last_src and number < self._last_edge_type:
                    raise types_out_of_order(src, self._last_edge_type, number)
            slots = [_payload(feature) for feature in features]
            payload = b"".join(slots)
            self._rows.append((src, dst, number, weight, *times, list(map(len, slots)), payload))
            self._last_src, self._last_edge_type = src, -1 if dst == NODE else number
            self._buffered_bytes += len(payload)
            if len(self._rows) >= _BUFFER_RECORDS or self._buffered_bytes >= _BUFFER_BYTES:
                self._flush()

    def close(self) -> None:
        """Finish the files. Nothing can read them before this."""
        if not self._closed:
            self._flush()
            self._closed = True
            self._writer.close()

    def __enter__(self) -> BinaryWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # After an error the files stay unfinished, so that nothing reads them as a whole graph.
        if error_type is None:
            self.close()

    @property
    def node_count(self) -> int:
        return sum(self.node_type_count)

    @property
    def edge_count(self) -> int:
        return sum(self.edge_type_count)

    @property
    def node_type_num(self) -> int:
        return len(self.node_type_count)

    @property
    def edge_type_num(self) -> int:
        return len(self.edge_type_count)

    @property
    def node_type_count(self) -> list[int]:
        return self._tally("node").counts.tolist()

    @property
    def edge_type_count(self) -> list[int]:
        return self._tally("edge").counts.tolist()

    @property
    def node_weight(self) -> list[float]:
        return self._tally("node").weights.tolist()

    @property
    def edge_weight(self) -> list[float]:
        return self._tally("edge").weights.tolist()

    @property
    def node_feature_count(self) -> int:
        return self._tally("node").slots

    @property
    def edge_feature_count(self) -> int:
        return self._tally("edge").slots

    def _tally(self, kind: Kind) -> Tally:
        self._flush()
        return self._writer.stats[kind]

    def _flush(self) -> None:
        if self._rows:
            columns = list(zip(*self._rows, strict=True))
            self._rows, self._buffered_bytes = [], 0
            self._writer.write(pa.table(columns, schema=layout.RECORDS))


def _fields(record: tuple[Any, ...]) -> tuple[int, int, int, float, int, int, Iterable[Any]]:
    """The record in Python's own types, with 0 for a time of None."""
    try:
        src, dst, number, weight, created, removed, features = record
        src, dst, number = operator.index(src), operator.index(dst), operator.index(number)
        created, removed = operator.index(created or 0), operator.index(removed or 0)
        weight = float(weight)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            "A record is (src, dst, type, weight, created_at, removed_at, features), with whole "
            f"numbers for ids, type and times. This one is not ({error}): {record!r:.200}"
        ) from error
    if not (0 <= src < _INT64_END and NODE <= dst < _INT64_END):
        raise InputError(f"Node ids lie in 0..2**63-1, but a record has src {src} and dst {dst}.")
    if not (-_INT64_END <= created < _INT64_END and -_INT64_END <= removed < _INT64_END):
        raise InputError(f"The times {created} and {removed} of {src} do not both fit in int64.")
    if not 0 <= number < MAX_TYPES:
        raise type_out_of_range(number)
    if not isinstance(features, list | tuple):
        raise ArgumentTypeError(f"A record's features are a list, not {features!r:.200}.")
    return src, dst, number, weight, created, removed, features


def _payload(feature: object) -> bytes:
    if isinstance(feature, np.ndarray | np.generic) and feature.dtype.kind in "biuf":
        return feature.tobytes()
    if feature is None:
        return b""
    if isinstance(feature, str):
        return feature.encode()
    if isinstance(feature, bytes):
        return feature
    if isinstance(feature, tuple) and len(feature) == 2:
        return _sparse_payload(*feature)
    raise ArgumentTypeError(
        "A feature is a NumPy array of numbers, text, bytes, a (coordinates, values) pair or "
        f"None, not {feature!r:.200}."
    )


def _sparse_payload(coordinates: Any, values: Any) -> bytes:
    if coordinates is None or values is None or not np.size(coordinates) or not np.size(values):
        return b""
    points, data = np.asarray(coordinates), _payload(values)
    if np.size(values) == 1 and points.ndim == 1:
        points = points[None]
    if points.dtype.kind not in "iu" or points.ndim not in (1, 2) or len(points) != np.size(values):
        raise InputError(
            "A sparse feature needs one row of whole-number coordinates for each value; this one "
            f"has {points.dtype} coordinates of shape {points.shape} for {np.size(values)} values."
        )
    header = struct.pack("<II", points.size, points.size // len(points))
    return header + points.astype("<i8", copy=False).tobytes() + data
