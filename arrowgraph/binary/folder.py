"""A DeepGNN folder's meta.json, checked."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arrowgraph.binary.layout import KINDS, Kind
from arrowgraph.exceptions import DatasetError, NotFoundError, StaleDatasetError
from arrowgraph.storage.meta_file import META_NAME, read_meta
from arrowgraph.storage.snapshot import Snapshot


@dataclass(frozen=True)
class GraphMeta:
    """What meta.json says of the graph under the absolute `path`.

    `weights` holds each partition's summed node and edge weights by type. `snapshot` is the
    version that was read, if the folder is one of our datasets.
    """

    path: Path
    version: str
    node_count: int
    edge_count: int
    node_type_count: int
    edge_type_count: int
    node_feature_count: int
    edge_feature_count: int
    node_count_per_type: list[int]
    edge_count_per_type: list[int]
    watermark: int
    weights: Mapping[int, Mapping[Kind, list[float]]]
    snapshot: Snapshot | None

    def __repr__(self) -> str:
        return f"GraphMeta({self.path}: {self.node_count:,} nodes, {self.edge_count:,} edges)"

    @property
    def partition_count(self) -> int:
        return len(self.weights)

    @property
    def temporal(self) -> bool:
        return self.watermark >= 0

    def feature_count(self, kind: Kind) -> int:
        return self.node_feature_count if kind == "node" else self.edge_feature_count

    def count_per_type(self, kind: Kind) -> list[int]:
        return self.node_count_per_type if kind == "node" else self.edge_count_per_type

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Map files in this block. It raises unless they were this version's throughout.

        Binaries have fixed names, so after an overwrite the same paths lead to another graph.
        """
        try:
            yield
        finally:
            self._check_current()

    def _check_current(self) -> None:
        if self.snapshot is None:
            changed = read_graph_meta(self.path) != self
        else:
            self.snapshot.check_same_dataset()
            now = read_meta(self.path)
            changed = not {*self.snapshot.meta.binary_files} <= {*now.binary_files}
            if now.deepgnn is None and not changed:  # a write of the first release was cut short
                raise _no_binaries(self.path)
        if changed:
            raise StaleDatasetError(
                f"The binaries of {self.path} were compacted, withdrawn or otherwise changed after "
                "the graph was opened. Open it again."
            )


def read_graph_meta(folder: str | os.PathLike[str]) -> GraphMeta:
    folder = Path(folder).expanduser().resolve()
    path = folder / META_NAME
    try:
        keys = json.loads(path.read_bytes())
        if "arrowgraph" not in keys:
            return _parse(folder, keys, None)
        ours = read_meta(folder)
        if ours.deepgnn is None:
            raise _no_binaries(folder)
        return _parse(folder, ours.deepgnn, Snapshot(folder, ours))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"No DeepGNN graph here: {path} does not exist.") from None
    except KeyError as error:
        raise damaged(path, f"it lacks the key {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, str(error)) from error


def damaged(path: Path, cause: str) -> DatasetError:
    return DatasetError(f"{path} is damaged: {cause}. Restore it, or write the graph again.")


def _parse(folder: Path, keys: Mapping[str, Any], snapshot: Snapshot | None) -> GraphMeta:
    version = keys["binary_data_version"]
    if not re.fullmatch(r"v\d+", version) or int(version[1:]) < 2:
        raise DatasetError(
            f"{folder / META_NAME} has binary_data_version {version!r}, and only 'v2' and later "
            "can be read. Convert the graph's source again."
        )
    counts: dict[str, Any] = {}
    for kind in KINDS:
        for name in (f"{kind}_count", f"{kind}_type_count", f"{kind}_feature_count"):
            counts[name] = _whole(name, keys[name])
        name = f"{kind}_count_per_type"
        counts[name] = [_whole(name, count) for count in keys[name]]
    weights = {
        _whole("partitions", int(number)): {
            kind: list(map(float, sums[f"{kind}_weight"])) for kind in KINDS
        }
        for number, sums in keys["partitions"].items()
    }
    if not weights:
        raise ValueError("it lists no partition")
    watermark = math.floor(keys["watermark"])
    in_order = dict(sorted(weights.items()))
    return GraphMeta(
        folder, version, **counts, watermark=watermark, weights=in_order, snapshot=snapshot
    )


def _whole(name: str, value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{name!r} holds {value!r:.40} where a count belongs")
    return value


def _no_binaries(folder: Path) -> DatasetError:
    return DatasetError(
        f"{folder / META_NAME} offers no DeepGNN binaries. If a change has withdrawn them or was "
        f"interrupted, `arrowgraph compact {folder}` brings them back. If the dataset was "
        "converted with binary=False, convert it again with binary=True."
    )
