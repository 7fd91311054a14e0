"""A small shop with every kind of relation, and its subgraphs defined in plain Python."""

from collections import Counter, defaultdict
from functools import cached_property

import numpy as np
import pyarrow as pa

import arrowgraph as ag

CUSTOMERS, PRODUCTS, END = 14, 9, 40


def tables(seed, first_order, orders, edges):
    """Orders link to customers and products. `follows` is timeless, between nodes that are not, and
    `likes` names two relations.
    """
    rng = np.random.default_rng(seed)

    def skewed(count, size):
        return (count * rng.random(size) ** 3).astype(int)

    def times(size):
        return rng.integers(END, size=size)

    def pairs(sources, targets):
        return {"a": skewed(sources, edges), "b": skewed(targets, edges)}

    bought = {"key": first_order + np.arange(orders), "at": times(orders)}
    bought |= {"buyer": skewed(CUSTOMERS, orders), "item": skewed(PRODUCTS, orders)}
    liked = pairs(CUSTOMERS, PRODUCTS) | {"time": times(edges), "stars": rng.random(edges)}
    liked["removed_at"] = pa.array(liked["time"] + 1 + times(edges), mask=rng.random(edges) < 0.6)
    similar = pairs(PRODUCTS, PRODUCTS) | {"time": times(edges)}
    spent = {"key": skewed(CUSTOMERS, edges), "time": times(edges)}
    spent["when"] = spent["time"] + 0.5
    ends = {"src": "a", "dst": "b"}
    return [
        ag.Nodes(
            pa.table(bought | {"price": rng.random(orders)}),
            key="key",
            node_type="order",
            created_at="at",
            links={"buyer": "customer", "item": "product"},
            features=["price"],
        ),
        ag.Nodes(pa.table(spent), key="key", node_type="customer", time="time", features=["when"]),
        ag.Edges(
            pa.table(pairs(CUSTOMERS, CUSTOMERS)),
            **ends,
            **_relation("customer", "follows", "customer"),
            time=False,
        ),
        ag.Edges(
            pa.table(liked), **ends, **_relation("customer", "likes", "product"), features=["stars"]
        ),
        ag.Edges(pa.table(similar), **ends, **_relation("product", "likes", "product")),
    ]


def _relation(*names):
    return dict(zip(("src_type", "edge_type", "dst_type"), names, strict=True))


def write(folder):
    rng = np.random.default_rng(0)
    customers = {"key": np.arange(CUSTOMERS), "at": rng.integers(END // 2, size=CUSTOMERS)}
    customers["age"] = rng.random(CUSTOMERS)
    products = {"key": np.arange(PRODUCTS), "v": rng.random((PRODUCTS, 3)).tolist()}
    parents = [
        ag.Nodes(
            pa.table(customers), key="key", node_type="customer", created_at="at", features=["age"]
        ),
        ag.Nodes(pa.table(products), key="key", node_type="product", features=["v"]),
    ]
    everything = [*parents, *tables(1, 0, 200, 200)]
    return ag.convert(everything, folder, binary=False, progress=False)


def change(folder):
    """Late rows in a segment of their own, and deleted edges and nodes."""
    dataset = ag.convert(tables(2, 200, 10, 10), folder, mode="append", progress=False)
    dataset = dataset.delete(f"eid % 29 = 0 AND type IN {_plain_types(dataset)}")
    return dataset.delete(f"id = {dataset.to_ids([7], type='order')[0]}", table="nodes")


def _plain_types(dataset):
    return [
        number for number, name in enumerate(dataset._snapshot.meta.edge_types) if "f2p" not in name
    ]


class Plain:
    """A dataset's rows as Python values. `where` and `end` narrow it as they do a view."""

    def __init__(self, dataset, where="true", end=None):
        self._dataset, self._where, self._end = dataset, where, end
        nodes = dataset.sql("FROM nodes").to_arrow_table().to_pylist()
        self.type = {node["id"]: node["type"] for node in nodes}
        self.created = {node["id"]: node.get("created_at") for node in nodes}

    @cached_property
    def edges(self):
        rows = self._dataset.sql(f"FROM edges WHERE {self._where}").to_arrow_table().to_pylist()
        return {row["eid"]: row for row in rows}

    def candidates(self, node, time, direction, inclusive, lookback, hidden):
        """By relation and neighbour's type: `(since, eid, neighbour)`, oldest first."""
        bound, found = time + inclusive, defaultdict(list)
        bound = bound if self._end is None else min(bound, self._end)
        for eid, edge in self.edges.items():
            is_link = "f2p" in self._dataset._snapshot.meta.edge_types[edge["type"]]
            ways = {"in": [("dst", "src")], "out": [("src", "dst")]}
            ways["both"] = ways["in"] + ways["out"] * (not is_link)
            when, removed = edge.get("time"), edge.get("removed_at")
            if eid in hidden or (removed is not None and removed <= time):
                continue
            if when is not None and not time - (lookback or 10**9) <= when < bound:
                continue
            for other in (edge[far] for near, far in ways[direction] if edge[near] == node):
                created = self.created[other]
                exists = created is None or created < bound
                since = when if when is not None else created if created is not None else -1
                if exists or when is not None:  # a timed edge is drawn first, and tested then
                    found[edge["type"], self.type[other]].append((since, eid, other, exists))
        return {key: sorted(each) for key, each in found.items()}

    def check(self, graph, seeds, time, counts, recent=False, hidden=(), **options):
        """That `graph` is a sample around the rows `seeds`. Gives its number of edges."""
        options = {"direction": "both", "inclusive": False, "lookback": None} | options
        ids, drawn = graph.ndata.n_id.tolist(), defaultdict(list)
        assert len(set(ids)) == len(ids)
        assert graph.ndata.node_type.tolist() == [self.type[id] for id in ids]
        edges = zip(graph.edges, graph.edata.e_id.tolist(), graph.edata.edge_type, strict=True)
        for (source, target), eid, type in edges:
            assert type == self.edges[eid]["type"]
            drawn[ids[target], int(type), self.type[ids[source]]].append((eid, ids[source]))
        reached, frontier = set(), {ids[seed] for seed in seeds}
        for k in counts:
            reached, coming = reached | frontier, set()
            for node in frontier:
                for key, every in self.candidates(node, time, hidden=hidden, **options).items():
                    got, limit = drawn.pop((node, *key), []), k(key[0]) if callable(k) else k
                    limit = len(every) if limit < 0 else min(limit, len(every))
                    allowed = [(eid, other) for _, eid, other, exists in every if exists]
                    assert not Counter(got) - Counter(allowed)
                    assert limit - (len(every) - len(allowed)) <= len(got) <= limit
                    if recent:
                        assert got == [(e, o) for _, e, o, ok in every[len(every) - limit :] if ok]
                    coming |= {other for _, other in got}
            frontier = coming - reached
        assert not drawn and reached | frontier == set(ids)
        return graph.num_edges
