"""TGB's negatives by edge, answered as py-tgb's samplers answer."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from arrowgraph.core.tgb import datasets_folder
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.sorted_rows import as_rows
from arrowgraph.hooks.tgb.parquet import NegativeFile

_SECOND_VERSIONS = ("tgbl-wiki", "tgbl-review", "tgbl-coin", "tgbl-flight")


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
