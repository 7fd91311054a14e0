"""With all neighbours taken, our batches are those of PyG's loaders on pyg-lib.

Within a hop, nodes and edges may come in any order. One run of the peer answers all cases.
"""

import os
import pickle
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from arrowgraph import pyg
from tests.datasets import convert
from tests.pyg import graphs, peer
from tests.pyg.graphs import COUNTS, END, NODES, tensor
from tests.support import need, pyg_lib_python

need("torch_geometric")

GRAPHS = {
    "static": graphs.plain(0),
    "multigraph": graphs.plain(1, simple=False),
    "edge times": graphs.plain(2, "edges", simple=False),
    "node times": graphs.plain(3, "nodes"),
    "typed static": graphs.typed(4),
    "typed edge times": graphs.typed(5, "edges"),
    "typed node times": graphs.typed(6, "nodes"),
    "foreign keys": graphs.linked(7),
}
OF_NODES = ("n_id", "batch", "x", "y", "train_mask")
OF_EDGES = ("e_id", "edge_attr")


def make_cases():
    rng, cases = np.random.default_rng(0), {}
    for graph, (_, stores) in GRAPHS.items():
        is_typed, is_timed = None not in stores, "static" not in graph and graph != "multigraph"
        relations = [key for key in stores if isinstance(key, tuple)]
        common = {"num_neighbors": [-1, -1], "batch_size": 5}
        common |= {"time_attr": "time"} if is_timed else {}

        def add(name, loader="NeighborLoader", graph=graph, common=common, **options):
            cases[f"{graph}: {name}"] = graph, loader, common | options

        def of(key, value):
            return value if key is None else (key, value)

        def at(name, count, is_timed=is_timed):
            return {name: tensor(rng.integers(-4, END + 1, size=count))} if is_timed else {}

        type = "user" if is_typed else None
        count = COUNTS.get(type, NODES)
        chosen = rng.integers(count, size=11) if is_timed else rng.permutation(count)[:11]
        nodes = {"input_nodes": of(type, tensor(chosen)), **at("input_time", 11)}
        if graph == "foreign keys":  # or its older orders would count as there from its own time
            own = np.array(stores["user"]["time"]["tensor"])[chosen]
            nodes["input_time"] = tensor(np.maximum(nodes["input_time"]["tensor"], own))
            add("rows before their time", input_nodes="order", **at("input_time", COUNTS["order"]))
        add("nodes", **nodes)
        add("three hops", **nodes, num_neighbors=[-1, 99, -1])
        if is_typed:
            counts = {key: [-1, -(number % 2)] for number, key in enumerate(relations)}
            add("a fan-out for each relation", **nodes, num_neighbors=counts)
        if not is_timed:
            add("disjoint", **nodes, disjoint=True)
            add("all nodes", input_nodes=type, drop_last=True)
            add("a mask", input_nodes=of(type, stores[type]["train_mask"]))
        if "node times" in graph or graph == "foreign keys":
            add("their own times", input_nodes=type)
        if graph in ("static", "node times", "typed static", "typed node times"):
            add("undirected", **nodes, undirected=True)
        for relation in [relations[0], relations[3]] if is_typed else [None]:
            ends = [
                rng.integers(COUNTS.get(relation and relation[n], NODES), size=8) for n in (0, 2)
            ]
            links = {"edge_label_index": of(relation, tensor(ends)), **at("edge_label_time", 8)}
            if graph == "foreign keys":
                links["edge_label_time"] = tensor(rng.integers(END - 1, END + 1, size=8))

            def add_links(name, relation=relation, links=links, **options):
                add(f"{name} of {relation}", "LinkNeighborLoader", **links | options)

            labels = tensor(rng.integers(3, size=8))
            add_links("links", edge_label=labels)
            # All weight on one node leaves nothing to chance. The oldest may always be drawn.
            weights = {
                name: _on_oldest(stores[relation and relation[end]])
                for name, end in (("src_weight", 0), ("dst_weight", 2))
            }
            # PyG's own `batch` goes wrong where a disjoint batch has a fraction of negatives.
            binary = {"mode": "binary", "amount": 2 if is_timed else 1.5, **weights}
            add_links("binary", neg_sampling=binary)
            add_links("classes", neg_sampling=binary | {"amount": 1}, edge_label=labels)
            add_links("triplets", neg_sampling={"mode": "triplet", "amount": 2, **weights})
            if not is_timed:
                add_links("single triplets", neg_sampling={"mode": "triplet", **weights})
                add_links("disjoint links", disjoint=True, neg_sampling=binary | {"amount": 2})
                add_links("all links", edge_label_index=relation, batch_size=40)
    return cases


def _on_oldest(store):
    times = store.get("time", store["y"])["tensor"]
    times = times if len(times) == len(store["y"]["tensor"]) else store["y"]["tensor"]
    return tensor(np.eye(len(times))[np.argmin(times)])


CASES = make_cases()


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    python, folder = pyg_lib_python(), tmp_path_factory.mktemp("peer")
    cases = {name: (GRAPHS[graph][1], *rest) for name, (graph, *rest) in CASES.items()}
    (folder / "cases").write_bytes(pickle.dumps(cases))
    command = [python, "-P", Path(peer.__file__), folder / "cases", folder / "results"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, check=True, env=environment)
    return pickle.loads((folder / "results").read_bytes())


def canonical(stores, skipped, node_times):
    """With a node as its subgraph and its number, and each hop's nodes and edges sorted."""

    def values(key, name):
        return stores[key][name][0]

    def node(key, row):
        part = values(key, "batch")[row] if "batch" in stores[key] else 0
        return part, values(key, "n_id")[row]

    def by_hop(rows, counts):
        bounds = np.cumsum([0, *counts])
        assert bounds[-1] == len(rows)
        return [rows[start:stop] for start, stop in pairwise(bounds)]

    found = {}
    for key, store in stores.items():
        ends = (key[0], key[2]) if isinstance(key, tuple) else (key, key)
        own = {name: value for name, value in store.items() if name not in skipped}
        dtypes = {name: dtype for name, (_, dtype) in own.items()}
        if "n_id" in own:
            names = [name for name in (*OF_NODES, *["time"] * node_times) if name in own]
            rows = list(zip(*(own.pop(name)[0] for name in names), strict=True))
            seeds, *hops = by_hop(rows, own.pop("num_sampled_nodes")[0])
            own["nodes"] = [seeds, *map(sorted, hops)]
        if "edge_index" in own:
            names = [name for name in (*OF_EDGES, "time") if name in own]
            pairs = zip(*own.pop("edge_index")[0], strict=True)
            pairs = [tuple(map(node, ends, pair)) for pair in pairs]
            rows = list(zip(pairs, *(own.pop(name)[0] for name in names), strict=True))
            own["edges"] = list(map(sorted, by_hop(rows, own.pop("num_sampled_edges")[0])))
        found[key] = own | {"dtypes": dtypes}
    return found


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_batches_are_equal(graph, theirs, tmp_path):
    dg, edges = convert(GRAPHS[graph][0], tmp_path / "ds", binary=False).graph(), 0
    for name, (own, loader, options) in CASES.items():
        if own != graph:
            continue
        # Ours also has the dataset's ids and the default times. Reversing renumbers PyG's edges.
        skipped = {"node_id", "edge_id", *["e_id"] * ("undirected" in options)}
        skipped |= {"seed_time"} if "their own times" in name else set()
        ours = list(getattr(pyg, loader)(dg, **peer.tensors(options)))
        assert len(ours) == len(theirs[name]), name
        for batch, expected in zip(ours, theirs[name], strict=True):
            found, expected = (
                canonical(each, skipped, "edge times" not in graph)
                for each in (peer.plain_stores(batch), expected)
            )
            assert found.keys() == expected.keys(), name
            for key, store in expected.items():
                assert found[key] == store, (name, key)
            edges += batch.num_edges
    assert edges > 500
