"""Seeded random graphs, each as tables to convert and as the stores of PyG's own graph."""

import numpy as np
import pyarrow as pa

import arrowgraph as ag

NODES, END = 30, 25
COUNTS = {"user": 12, "item": 9, "order": 40}


def tensor(values):
    return {"tensor": np.asarray(values).tolist()}


def _pairs(rng, sources, targets, count, same):
    """Distinct even without their direction, and no loops, which PyG's reversing would merge."""
    every = [(a, b) for a in range(sources) for b in range(targets) if not same or a < b]
    ends = np.array(every)[rng.permutation(len(every))[:count]]
    flipped = (rng.random(count) < 0.5) & same
    ends[flipped] = ends[flipped, ::-1]
    return ends.T


def _nodes(rng, count, width, timed, node_type=None, links=None):
    columns = {"x": rng.integers(99, size=(count, width)) / 4, "y": rng.integers(3, size=count)}
    columns["train_mask"] = rng.random(count) < 0.5
    if timed:
        columns["time"] = rng.integers(-3, END, size=count)
    keys = {f"to_{parent}": keys for parent, keys in (links or {}).items()}
    table = {"key": np.arange(count), **{name: each.tolist() for name, each in columns.items()}}
    options = {"created_at": "time"} if timed else {}
    if links:
        options["links"] = {f"to_{parent}": parent for parent in links}
    spec = ag.Nodes(
        pa.table(table | keys), key="key", node_type=node_type, features=["x"], label="y", **options
    )
    return spec, {name: tensor(each) for name, each in columns.items()}


def _edges(rng, ends, width, timed, relation=None):
    columns = {"edge_attr": rng.integers(99, size=(ends.shape[1], width)) / 4} if width else {}
    if timed:
        columns["time"] = rng.integers(-3, END, size=ends.shape[1])
    table = {"src": ends[0], "dst": ends[1], **{name: v.tolist() for name, v in columns.items()}}
    types = dict(zip(("src_type", "edge_type", "dst_type"), relation or (), strict=False))
    features = ["edge_attr"] if width else []
    spec = ag.Edges(pa.table(table), time=timed and "time", features=features, **types)
    return spec, {name: tensor(each) for name, each in (columns | {"edge_index": ends}).items()}


def plain(seed, times=None, simple=True):
    """`times` lie on "nodes" or "edges". Unless `simple`, it has loops and parallel edges."""
    rng = np.random.default_rng(seed)
    ends = _pairs(rng, NODES, NODES, 90, True) if simple else rng.integers(NODES, size=(2, 120))
    nodes, of_nodes = _nodes(rng, NODES, 3, times == "nodes")
    edges, of_edges = _edges(rng, ends, 2, times == "edges")
    return [nodes, edges], {None: of_nodes | of_edges}


def typed(seed, times=None):
    """Three relations share a name, and `item` has no time of its own."""
    rng, tables, stores = np.random.default_rng(seed), [], {}
    for width, (name, count) in enumerate(COUNTS.items(), 1):
        spec, stores[name] = _nodes(rng, count, width, times == "nodes" and name != "item", name)
        tables.append(spec)
    for relation in (
        ("order", "to", "user"),
        ("item", "to", "user"),
        ("user", "to", "item"),
        ("user", "follows", "user"),
        ("item", "in", "order"),
    ):
        ends = _pairs(rng, COUNTS[relation[0]], COUNTS[relation[2]], 30, relation[1] == "follows")
        width = 2 * (relation[1] == "follows")
        spec, stores[relation] = _edges(rng, ends, width, times == "edges", relation)
        tables.append(spec)
    return tables, stores


def linked(seed):
    """Foreign keys as RelBench makes a graph of them. Some point to rows that are newer."""
    rng, tables, stores = np.random.default_rng(seed), [], {}
    keys = {name: rng.integers(COUNTS[name], size=COUNTS["order"]) for name in ("user", "item")}
    for width, (name, count) in enumerate(COUNTS.items(), 1):
        links = keys if name == "order" else None
        spec, stores[name] = _nodes(rng, count, width, name != "item", name, links)
        tables.append(spec)
    for parent, own in keys.items():
        ends = np.stack([np.arange(len(own)), own])
        stores["order", f"f2p_to_{parent}", parent] = {"edge_index": tensor(ends)}
        stores[parent, f"rev_f2p_to_{parent}", "order"] = {"edge_index": tensor(ends[::-1])}
    return tables, stores
