"""Datasets of the Temporal Graph Benchmark, read through py-tgb."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph._optional import require
from arrowgraph.core.splits import TGBSplit
from arrowgraph.core.timedelta import TGB_TIME_DELTAS
from arrowgraph.exceptions import ArgumentError, InputError


def load_tgb(name: str, options: dict[str, Any]) -> tuple[dict[str, Any], TGBSplit]:
    """The arguments of `DGData.from_raw`, and TGB's split. `options` go to py-tgb's class."""
    if name not in TGB_TIME_DELTAS:
        raise ArgumentError(
            f"{name!r} is not a TGB dataset. py-tgb has: {', '.join(sorted(TGB_TIME_DELTAS))}."
        )
    dataset = _open(name, options)
    edges = dataset.full_data
    time = np.asarray(edges["timestamps"]).astype(np.int64)
    tensors = dict(
        edge_time=torch.from_numpy(time),
        edge_index=_integers(np.stack([edges["sources"], edges["destinations"]], axis=1)),
        edge_x=_floats(_edge_features(name, edges)),
        static_node_x=_floats(dataset.node_feat),
        time_delta=TGB_TIME_DELTAS[name],
        edge_type=None if edges.get("edge_type") is None else _integers(edges["edge_type"]),
        node_type=_integers(dataset.node_type) if name.startswith("thgl-") else None,
        **_labels(edges.get("node_label_dict") or {}, int(time.min()), int(time.max())),
    )
    bounds = {part: _bounds(name, part, time, dataset) for part in ("train", "val", "test")}
    return tensors, TGBSplit(bounds)


def tgb_module(module: str) -> Any:
    return require(f"tgb.{module}", "TGB data", "py-tgb")


def datasets_folder(root: str | os.PathLike[str]) -> Path:
    """Where py-tgb keeps datasets: a relative `root` lies inside its own package folder."""
    root = Path(root).expanduser()
    return root if root.is_absolute() else Path(tgb_module("utils.info").PROJ_DIR, root)


def _open(name: str, options: dict[str, Any]) -> Any:
    if "root" in options:
        root = Path(options["root"]).expanduser()
        if root.is_absolute():  # py-tgb would glue even that to its package folder
            root = Path(os.path.relpath(root.resolve(), datasets_folder(".").resolve()))
        options["root"] = str(root)
    if name.startswith("tgbn-"):
        return tgb_module("nodeproppred.dataset").NodePropPredDataset(name=name, **options)
    return tgb_module("linkproppred.dataset").LinkPropPredDataset(name=name, **options)


def _edge_features(name: str, edges: dict[str, Any]) -> np.ndarray | None:
    features = edges.get("edge_feat")
    if features is None:
        return None
    if name.startswith("tkgl-") and 2 * len(features) == len(edges["sources"]):
        return np.concatenate([features, features])  # py-tgb appends inverse edges without theirs
    return features


def _labels(by_time: dict[Any, dict[int, np.ndarray]], first: int, last: int) -> dict[str, Any]:
    kept = {time: labels for time, labels in by_time.items() if first - 1 <= time < last}
    nodes = [node for labels in kept.values() for node in labels]
    if not nodes:
        return {}
    times = np.repeat(np.array(list(kept), np.int64), [len(labels) for labels in kept.values()])
    values = [value for labels in kept.values() for value in labels.values()]
    return {
        "node_y_time": torch.from_numpy(times),
        "node_y_nids": _integers(np.array(nodes)),
        "node_y": torch.from_numpy(np.array(values, np.float32)),
    }


def _bounds(name: str, part: str, time: np.ndarray, dataset: Any) -> tuple[int, int]:
    inside = time[np.asarray(getattr(dataset, f"{part}_mask"), np.bool_)]
    if not len(inside):
        raise InputError(f"py-tgb gives {name} no {part} edges: it has too few distinct times.")
    return int(inside.min()), int(inside.max())


def _integers(values: np.ndarray) -> Tensor:
    """py-tgb holds ids and types as floats in some datasets. They all fit 32 bits."""
    return torch.from_numpy(np.asarray(values).astype(np.int32))


def _floats(values: np.ndarray | None) -> Tensor | None:
    if values is None:
        return None
    return torch.from_numpy(np.asarray(values, np.float32).reshape(len(values), -1))
