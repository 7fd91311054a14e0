"""Every kind of write on a small dataset, and what a reader can see of the outcome."""

import tempfile
from datetime import timedelta
from functools import cache
from pathlib import Path

import arrowgraph as ag
from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta_file import is_dataset, read_meta
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import convert, files_of, random_edges

# Written once, by the version that introduced the format. Never write it again.
FORMAT_1 = Path(__file__).parent / "released/format-1"
NEW_SALE = {"user": ["cy"], "item": ["pen"], "time": [50], "removed_at": [-1], "price": [4.5]}


def calls(first, count):
    """Edges with a column that can be their row key, and one that can be their sequence."""
    numbered = random_edges(count, seed=first).append_column("call", [range(first, first + count)])
    return numbered.append_column("seq", [[first] * count])


NEW_ROWS = calls(300, 100)
# Each writes tombstones, replacing rows and a remembered delete.
NODE_FEED = ag.Nodes({"node": [3, 4], "seq": [1, 2]}, key="node", sequence="seq", deleted="seq = 1")
EDGE_FEED = ag.Edges(calls(116, 6), row_key="call", sequence="seq", deleted="call = 117")

WRITES = {
    "create": lambda place: convert(NEW_ROWS, place, features=["x"]),
    "overwrite": lambda place: convert(NEW_ROWS, place, mode="overwrite", features=["x"]),
    "append": lambda place: convert(NEW_ROWS, place, mode="append"),
    "compact": lambda place: ag.open(place).compact(progress=False),
    "tag": lambda place: ag.open(place, version=1).tag("first"),
    "restore": lambda place: ag.open(place).restore(1),
    "vacuum": lambda place: ag.open(place).vacuum(timedelta(0)),
    "upsert nodes": lambda place: convert(NODE_FEED, place, mode="upsert"),
    "upsert edges": lambda place: convert(EDGE_FEED, place, mode="upsert"),
    "delete": lambda place: ag.open(place).delete("call IN (5, 110)", progress=False),  # tombstones
    "expire": lambda place: ag.open(place).expire(300, progress=False),  # rewritten files
    "erase": lambda place: ag.open(place).erase([3], progress=False),
    "migrate": lambda place: convert(NEW_SALE, place, mode="append"),
}


def first_files(kind):
    """The dataset that this write begins with, as each file's bytes."""
    if kind == "create":
        return {}
    return files_of(FORMAT_1) if kind == "migrate" else _grown()[kind == "vacuum"]


def prepare(kind, folder):
    for name, data in first_files(kind).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@cache
def _grown():
    """After an append, and after a compaction too."""
    with tempfile.TemporaryDirectory() as scratch:
        convert(calls(0, 100), scratch, features=["x"])
        grown = convert(calls(100, 20), scratch, mode="append")
        return files_of(grown.path), files_of(grown.compact(progress=False).path)


def visible(place):
    """Each kept version's tags and edges. All its files, and the offered binaries, are whole."""
    folder = locate(place)
    if is_dataset(folder):
        root = Snapshot(folder, read_meta(folder))
        for file in root.meta.binary_files:
            root.check_checksum(file)
        assert (root.meta.deepgnn or {}).get("edge_count") in (None, root.meta.tables["edges"].rows)
    try:
        versions = ag.open(place).versions()
    except ag.NotFoundError:
        return None
    found = {}
    for each in versions:
        snapshot = Snapshot.open(folder, each["version"])
        snapshot.check_contents("nodes")
        edges = [row for batch in LiveRows(snapshot, "edges").scan() for row in batch.to_pylist()]
        found[each["version"]] = each["tags"], sorted(edges, key=lambda row: row["eid"])
    return found
