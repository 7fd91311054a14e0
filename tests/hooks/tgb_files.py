"""Small made-up datasets in the file layouts of TGB."""

import os
import pickle
from pathlib import Path

import numpy as np

from tests.support import peer

EDGES = 120


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = ",".join(f"column{index}" for index in range(len(rows[0])))
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def write_pickle(path, value, protocol=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def write_dataset(root, name):
    """Write the CSV files of `name` under `root`, and return the dataset's folder."""
    rng = np.random.default_rng(0)
    folder = root / name.replace("-", "_")
    src, dst, relation = (rng.integers(0, high, EDGES).tolist() for high in (8, 12, 3))
    time = np.sort(rng.integers(2, 90, EDGES)).tolist()
    value = rng.integers(1, 9, EDGES).tolist()
    rows = list(zip(time, src, dst, relation, value, strict=True))
    if name == "tgbl-wiki":
        edges = [(s, d, t, 0, v / 4, r) for t, s, d, r, v in rows]
        write_table(folder / f"{name}_edgelist_v2.csv", edges)
    elif name == "thgl-software":
        write_table(folder / f"{name}_edgelist.csv", [(t, s, d + 8, r) for t, s, d, r, _ in rows])
        nodes = sorted({*src, *(d + 8 for d in dst)})
        write_table(folder / f"{name}_nodetype.csv", [(node, int(node >= 8)) for node in nodes])
    elif name == "tkgl-smallpedia":
        edges = [(1900 + t, f"Q{s}", f"Q{d}", f"P{r}") for t, s, d, r, _ in rows]
        write_table(folder / f"{name}_edgelist.csv", edges)
        write_table(folder / f"{name}_static_edgelist.csv", [("Q0", "Q1", "P9")])
    elif name in ("tkgl-polecat", "tkgl-icews", "tkgl-yago"):
        origin, tick = (0, 1) if name == "tkgl-yago" else (1_514_764_800, 86_400)
        edges = [(origin + t * tick, s, d, r) for t, s, d, r, _ in rows]
        write_table(folder / f"{name}_edgelist.csv", edges)
    elif name == "tgbn-trade":
        edges = [(1986 + t // 6, f"c{s}", f"c{d}", v / 8) for t, s, d, _, v in rows]
        write_table(folder / f"{name}_edgelist.csv", edges)
        write_table(folder / f"{name}_node_labels.csv", [row for row in edges if row[0] > 1986])
    else:
        raise ValueError(name)
    return folder


def relative_root(root):
    """`root` as py-tgb wants it: relative to its own package folder."""
    return os.path.relpath(root, Path(peer("tgb.utils.info").PROJ_DIR).resolve())


def link_dataset(root, name):
    """Write a link dataset and its negatives, and return it as py-tgb loads it."""
    write_dataset(root, name)
    return add_negatives(root, name)


def add_negatives(root, name):
    dataset = peer("tgb.linkproppred.dataset").LinkPropPredDataset(
        name, root=relative_root(root), download=False
    )
    rng = np.random.default_rng(1)
    columns = ("sources", "destinations", "timestamps")
    if not name.startswith("tgbl-"):
        columns = ("timestamps", "sources", "edge_type")
    keys = np.stack([dataset.full_data[column] for column in columns], axis=1)
    for split in ("val", "test"):
        entries = {
            tuple(key): rng.choice(12, rng.integers(2, 7), replace=False)
            for key in keys[getattr(dataset, f"{split}_mask")]
        }
        write_pickle(Path(dataset.meta_dict[f"{split}_ns"]), entries)
    dataset.load_val_ns()
    dataset.load_test_ns()
    return dataset
