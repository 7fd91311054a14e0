"""A dataset that changes, in plain Python, and what a real one shows in the same shape."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.datasets import rows

FEED = pa.schema(
    {"id": "int64", "src": "string", "dst": "string", "time": "int64", "x": "float32"}
    | {"seq": "int64", "op": "string"}
)
FEED_OPTIONS = {"row_key": "id", "sequence": "seq", "deleted": "op = 'd'", "features": ["x"]}


def feed_table(changes):
    return pa.Table.from_pylist(
        [dict(zip(FEED.names, each, strict=True)) for each in changes], FEED
    )


def delete_of(key, seq):
    return key, None, None, None, None, seq, "d"


@dataclass
class Model:
    edges: dict = field(default_factory=dict)  # row key: (eid, src, dst, time, x, seq)
    deleted: dict = field(default_factory=dict)  # row key: seq
    nodes: dict = field(default_factory=dict)  # key: {column: value}
    events: list = field(default_factory=list)  # (key, time, value), in order of arrival
    labels: list = field(default_factory=list)
    next_eid: int = 0

    def feed(self, changes, *, upsert):
        best = {}
        for place, change in enumerate(changes):
            rank = change[5], change[6] == "d", place
            best[change[0]] = max(best.get(change[0], rank), rank)
        for place, (key, src, dst, time, x, seq, op) in enumerate(changes):
            stored = self.edges.get(key)
            wins = best[key][2] == place and seq > self.deleted.get(key, -1)
            if stored:
                wins &= upsert and (seq > stored[5] or (seq == stored[5] and op == "d"))
            if op != "d" and (upsert or wins):
                self.add_nodes(src, dst)
            if wins and op == "d":
                self.edges.pop(key, None)
                self.deleted[key] = seq
            elif wins:
                self.edges[key] = (stored[0] if stored else self.next_eid, src, dst, time, x, seq)
                self.next_eid += not stored

    def add_nodes(self, *keys):
        for key in keys:
            self.nodes.setdefault(key, {})

    def drop_edges(self, goes):
        self.edges = {key: edge for key, edge in self.edges.items() if not goes(key, edge)}

    def drop_nodes(self, keys):
        self.nodes = {key: node for key, node in self.nodes.items() if key not in keys}
        self.drop_edges(lambda key, edge: edge[1] in keys or edge[2] in keys)
        self.events = [each for each in self.events if each[0] not in keys]
        self.labels = [each for each in self.labels if each[0] not in keys]

    def expire(self, before):
        self.drop_edges(lambda key, edge: edge[3] < before)
        self.labels = [each for each in self.labels if each[1] >= before]
        earlier = sorted(
            (e[1], place, e[0]) for place, e in enumerate(self.events) if e[1] < before
        )
        last = {key: place for _, place, key in earlier}.values()
        self.events = [e for place, e in enumerate(self.events) if e[1] >= before or place in last]

    @property
    def in_order(self):
        """`(eid, src, dst, time, x, seq)`, in event order."""
        return sorted(self.edges.values(), key=lambda edge: (edge[3], edge[0]))


def edges_of(dataset):
    query = 'SELECT id, eid, src_key, dst_key, "time", x, seq FROM edges'
    found = rows(dataset, query) if dataset.num_edges else []
    assert len(found) == len({each[0] for each in found}) == dataset.num_edges
    return {key: tuple(edge) for key, *edge in found}


def decoded_files(*folders):
    """Each file's bytes and, for Parquet, also its values and statistics as text."""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        data = path.read_bytes()
        if data[:4] == b"PAR1":
            data += repr(pq.ParquetFile(path).read().to_pylist()).encode()
            data += repr(pq.read_metadata(path).to_dict()).encode()
        yield path, data


def holders(value, *folders):
    """The files that hold a text, or a number as digits, float32, float64 or int64."""
    forms = [str(value).encode()]
    if not isinstance(value, str):
        forms += [np.array(value, kind).tobytes() for kind in ("f4", "f8", "i8")]
    return [path for path, data in decoded_files(*folders) if any(each in data for each in forms)]
