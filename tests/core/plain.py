"""Graphs as lists of events, and the obvious way to answer questions about them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from hypothesis import strategies as st

import arrowgraph as ag
from arrowgraph.data import DGData, DGDataLoader


class Edge(NamedTuple):
    time: int
    eid: int
    src: int
    dst: int
    type: int = 0
    weight: float = 1.0
    removed_at: int | None = None


def data_of(edges, node_events=(), labels=(), unit="s", **more):
    """From `(src, dst, time)` and `(node, time)` tuples. An event's feature is its place."""
    table = torch.tensor(edges).reshape(-1, 3)
    more.setdefault("edge_x", torch.arange(len(edges)).float()[:, None])
    for name, events in (("node_x", node_events), ("node_y", labels)):
        if events:
            more[f"{name}_nids"], more[f"{name}_time"] = torch.tensor(events).T
            more.setdefault(name, torch.arange(len(events)).float()[:, None])
    return DGData.from_raw(table[:, 2], table[:, :2], time_delta=unit, **more)


def graph_of(*events, **more):
    return ag.DGraph(data_of(*events, **more))


def last_batch(graph, hook, batch_size=1, **options):
    return list(DGDataLoader(graph, batch_size, hooks=[hook], **options))[-1]


@st.composite
def small_edges(draw):
    """Ties, self-loops and repeats; Unix-millisecond or negative times; small or huge ids."""
    ids = draw(st.sampled_from([range(6), range(3, 600, 100), range(2**40, 2**43, 2**40)]))
    start = draw(st.sampled_from([0, -7, 1_700_000_000_000]))
    edge = st.tuples(st.sampled_from(ids), st.sampled_from(ids), st.integers(start, start + 14))
    return draw(st.lists(edge, min_size=1, max_size=60))


def numbered(edges):
    """`(src, dst, time)` tuples as the edges of `data_of`, whose eids are in event order."""
    ordered = sorted(edges, key=lambda edge: edge[2])
    return [Edge(time, eid, src, dst) for eid, (src, dst, time) in enumerate(ordered)]


def random_edges(seed, count=300, nodes=12, times=(0, 80), first_eid=0, removals=False):
    """In arrival order, which is not time order. A few weights are 0 or negative."""
    rng = np.random.default_rng(seed)
    edges = []
    for eid in range(first_eid, first_eid + count):
        time, (src, dst) = int(rng.integers(*times)), (nodes * rng.random(2) ** 2).astype(int)
        removed_at = time + int(rng.integers(1, 30)) if removals and rng.random() < 0.4 else None
        weight = float(rng.choice([-1, 0, 0.5, 1, 2, 7]))
        edges.append(Edge(time, eid, int(src), int(dst), int(rng.integers(3)), weight, removed_at))
    return edges


def features_of(eid):
    return [float(eid + column) for column in range(5)]


def edge_table(edges):
    table = pa.Table.from_pylist([edge._asdict() for edge in edges]).drop_columns("eid")
    if table["removed_at"].null_count == len(edges):
        table = table.drop_columns("removed_at")
    table = table.append_column("rating", [[edge.eid % 7 - 3 for edge in edges]])
    vectors = pa.array([features_of(edge.eid) for edge in edges], pa.list_(pa.float32(), 5))
    return table.append_column("x", vectors)


def write(folder, edges, mode="create"):
    options = {"features": ["x"], "time_unit": "s", "ids": "keep", "binary": False}
    options = {} if mode == "append" else options
    return ag.convert(edge_table(edges), folder, mode=mode, progress=False, **options)


def candidates(edges, node, time, *, directed=False, edge_types=None, lookback=None):
    """`(neighbour, time, eid)` of each of `edges` that the seed may see, in event order."""
    found = []
    for edge in sorted(edges):
        if edge.time >= time or (edge.removed_at is not None and edge.removed_at <= time):
            continue
        if edge_types is not None and edge.type not in edge_types:
            continue
        if lookback is not None and edge.time < time - lookback:
            continue
        if edge.src == node:
            found.append((edge.dst, edge.time, edge.eid))
        if edge.dst == node and not directed:
            found.append((edge.src, edge.time, edge.eid))
    return found


PADDING = (-1, 0, -1)


def rows_of(found, hop):
    """For each seed of a hop: its node, its time and its `(neighbour, time, eid)` entries."""
    parts = (found.nbr_nids[hop], found.nbr_edge_time[hop], found.nbr_eids[hop])
    entries = [list(map(tuple, row)) for row in torch.stack([p.long() for p in parts], 2).tolist()]
    return zip(found.seed_nids[hop].tolist(), found.seed_times[hop].tolist(), entries, strict=True)


def check_recent(found, edges, num_nbrs, **options):
    for hop, k in enumerate(num_nbrs):
        for node, time, entries in rows_of(found, hop):
            assert entries == ([PADDING] * k + candidates(edges, node, time, **options))[-k:]
    check_hops_follow(found)


def check_random(found, edges, num_nbrs, **options):
    for hop, k in enumerate(num_nbrs):
        for node, time, entries in rows_of(found, hop):
            allowed = candidates(edges, node, time, **options)
            if len(allowed) <= k:
                assert entries == (allowed + [PADDING] * k)[:k]
            else:
                for entry in entries:
                    allowed.remove(entry)  # raises for a stranger, or one drawn twice
    check_hops_follow(found)


def check_hops_follow(found):
    for hop in range(1, len(found.nbr_nids)):
        assert torch.equal(found.seed_nids[hop], found.nbr_nids[hop - 1].flatten())
        assert torch.equal(found.seed_times[hop], found.nbr_edge_time[hop - 1].flatten())


def check_features(found):
    for eids, x in zip(found.nbr_eids, found.nbr_edge_x, strict=True):
        expected = (eids[:, :, None] + torch.arange(5)) * (eids[:, :, None] >= 0)
        assert torch.equal(x, expected.float())


def plain(value):
    """A batch, or anything in it, as lists with dtypes, for comparing."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype), list(value.shape), value.nan_to_num(-7.5).tolist()
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return plain(vars(value)) if hasattr(value, "__dict__") else value
