"""Every kind of write on a small dataset, and what a reader can see of the outcome."""

import shutil
from datetime import timedelta
from pathlib import Path

import arrowgraph as ag
from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta_file import is_dataset, read_meta
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import convert, random_edges

# Written once, by the version that introduced the format. Never write it again.
FORMAT_1 = Path(__file__).parent / "released/format-1"
NEW_ROWS = random_edges(300, seed=1)
NEW_SALE = {"user": ["cy"], "item": ["pen"], "time": [50], "removed_at": [-1], "price": [4.5]}
# It writes tombstones, merged rows and a remembered delete.
NODE_FEED = ag.Nodes({"node": [3, 4], "seq": [1, 2]}, key="node", sequence="seq", deleted="seq = 1")


WRITES = {
    "create": lambda place: convert(NEW_ROWS, place, features=["x"]),
    "overwrite": lambda place: convert(NEW_ROWS, place, mode="overwrite", features=["x"]),
    "append": lambda place: convert(NEW_ROWS, place, mode="append"),
    "compact": lambda place: ag.open(place).compact(progress=False),
    "tag": lambda place: ag.open(place, version=1).tag("first"),
    "restore": lambda place: ag.open(place).restore(1),
    "vacuum": lambda place: ag.open(place).vacuum(timedelta(0)),
    "upsert": lambda place: convert(NODE_FEED, place, mode="upsert"),
    "delete": lambda place: ag.open(place).delete("time < 300", progress=False),
    "erase": lambda place: ag.open(place).erase([3], progress=False),
    "migrate": lambda place: convert(NEW_SALE, place, mode="append"),
}


def prepare(kind, folder):
    """Make the dataset that this write begins with."""
    if kind == "migrate":
        shutil.copytree(FORMAT_1, folder)
    elif kind != "create":
        convert(random_edges(200), folder, features=["x"])
        grown = convert(random_edges(20, seed=2), folder, mode="append")
        if kind == "vacuum":
            grown.compact(progress=False)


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
