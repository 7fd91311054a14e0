"""Graphs from lists of tuples, and passes over them."""

import numpy as np
import torch

from arrowgraph import DGraph
from arrowgraph.data import DGData, DGDataLoader


def data_of(edges, events=(), labels=(), data_class=DGData, **more):
    """`edges` are (src, dst, time); `events` and `labels` are (node, time)."""
    table = torch.tensor(edges, dtype=torch.int64)
    ids = torch.int32 if table[:, :2].max() < 2**31 else torch.int64
    for prefix, rows in (("node_x", events), ("node_y", labels)):
        if len(rows):
            nodes, times = torch.tensor(rows).T
            more[f"{prefix}_nids"], more[f"{prefix}_time"] = nodes.to(ids), times.contiguous()
            more[prefix] = torch.ones(len(rows), 1)
    return data_class.from_raw(table[:, 2].clone(), table[:, :2].to(ids), time_delta="s", **more)


def graph_of(*args, **kwargs):
    return DGraph(data_of(*args, **kwargs))


def random_edges(seed, count=120, nodes=9, span=60):
    """In time order, with ties, self-loops and repeats."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, nodes, (2, count)).tolist()
    return list(zip(src, dst, np.sort(rng.integers(0, span, count)).tolist(), strict=True))


def batches(dg, *hooks, size=1, unit="r", **options):
    return list(DGDataLoader(dg, size, unit, hooks=list(hooks), **options))


def joined(batches, name):
    return torch.cat([getattr(batch, name) for batch in batches]).tolist()


def pairs(first, second):
    return list(zip(first.tolist(), second.tolist(), strict=True))
