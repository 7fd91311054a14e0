"""One side of `benchmarks.pyg_loaders`: `python pyg_loaders_run.py SIDE FOLDER WORK...`.

PyG's side needs only PyG, pyg-lib and NumPy. A loop holds each batch until it has the next.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import psutil

END = 5 * 365 * 86400
EPOCHS = 3
WORK = {
    "Static, 15, 10, 5": {"case": "static", "hops": [15, 10, 5], "seeds": 1024, "batches": 20},
    "Shop, 32, 32, 32": {"case": "shop", "hops": [32, 32, 32], "seeds": 512, "batches": 60},
    "Shop, 128, 64": {"case": "shop", "hops": [128, 64], "seeds": 512, "batches": 300},
}


def in_memory(case, folder):
    import torch
    from torch_geometric.data import Data, HeteroData

    arrays = {name: torch.from_numpy(each) for name, each in np.load(folder / "arrays.npz").items()}
    if case == "static":
        return Data(arrays["node.x"], arrays["edge_index"], y=arrays["node.y"])
    data = HeteroData()
    data["order"].x, data["order"].time = arrays["order.x"], arrays["order.time"]
    for name in ("customer", "product"):
        keys, data[name].x = arrays.pop(f"order.{name}"), arrays[f"{name}.x"]
        ends = torch.stack([torch.arange(len(keys)), keys])
        data["order", f"f2p_{name}", name].edge_index = ends
        data[name, f"rev_f2p_{name}", "order"].edge_index = ends.flip(0)
    return data


def inputs(work):
    import torch

    rng, count = np.random.default_rng(1), work["seeds"] * work["batches"]
    nodes = torch.from_numpy(rng.choice(1_000_000, count, replace=False))
    if work["case"] == "static":
        return {"input_nodes": nodes}
    times = torch.from_numpy(rng.integers(END // 2, END, size=count))
    return {"input_nodes": ("customer", nodes), "input_time": times, "time_attr": "time"}


def keep(batch, path):
    """Saves what `benchmarks.pyg_loaders` checks a batch by."""
    arrays = {}
    for store in batch.stores:
        kind = store._key or "node"
        kind = kind if isinstance(kind, str) else " ".join(kind)
        for name in ("n_id", "node_id", "x", "y", "edge_index", "batch", "seed_time"):
            if name in store:
                arrays[f"{kind}.{name}"] = store[name].numpy()
    np.savez(path, **arrays)


def main(side, folder, names):
    import torch
    from torch_geometric.loader import NeighborLoader

    if side != "pyg":
        import arrowgraph as ag
        from arrowgraph.pyg import NeighborLoader
    torch.manual_seed(0)
    usage, start = psutil.Process().memory_info(), time.perf_counter()
    results, case = {"imports": usage.rss - usage.shared}, WORK[names[0]]["case"]
    data = in_memory(case, folder) if side == "pyg" else ag.open(folder / "dataset").graph()
    for name in names:
        work, seconds = WORK[name], []
        loader = NeighborLoader(data, work["hops"], batch_size=work["seeds"], **inputs(work))
        for _ in range(1 if side == "prepare" else EPOCHS):
            sizes, begun = [], time.perf_counter()
            for batch in loader:
                results.setdefault("first", time.perf_counter() - start)
                sizes.append((batch.num_nodes, batch.num_edges))
            seconds.append((time.perf_counter() - begun) / len(sizes))
        nodes, edges = np.mean(sizes, axis=0)
        results[name] = {"epochs": seconds, "nodes": nodes, "edges": edges}
        keep(batch, folder / f"{side} {name}.npz")
        del loader, batch
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
