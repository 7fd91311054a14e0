"""Small seeded graphs, as plain rows and as datasets."""

import random

import pyarrow as pa

import arrowgraph as ag

START = 1_600_000_000
NASTY = """<script>alert("x")</script> $a_b$ 'it''s'; --\\"""


def random_rows(
    seed, *, edges=120, nodes=14, keys="text", times=(START, START + 40), removals=False
):
    """Rows in arrival order, with ties in time, self-loops, repeats and two types."""
    rng = random.Random(seed)
    key = {"text": "n{}".format, "kept": int, "sparse": lambda n: (n + 1) * 2**41}[keys]
    rows = []
    for _ in range(edges):
        row = {
            "src": key(rng.randrange(nodes)),
            "dst": key(rng.randrange(nodes)),
            "type": rng.choice(["calls", "pays"]),
            "amount": rng.choice([None, rng.randrange(100) / 4, 1.5]),
        }
        if times:
            row["time"] = rng.randrange(*times)
        if removals:
            row["removed_at"] = rng.choice([None, row["time"] + rng.randrange(1, 20)])
        rows.append(row)
    return rows


def convert(source, folder, **options):
    if isinstance(source, dict):
        source = pa.table(source)
    elif isinstance(source, list) and isinstance(source[0], dict):
        source = pa.Table.from_pylist(source)
    return ag.convert(source, folder, **{"binary": False, "progress": False, **options})


def convert_in_parts(rows, folder, **options):
    """Half converted and half appended, so that the files' times overlap."""
    table = pa.Table.from_pylist(rows)
    convert(table[: len(rows) // 2], folder, **options)
    return convert(table[len(rows) // 2 :], folder, **{**options, "mode": "append"})


def in_event_order(rows):
    """The rows with their `eid`."""
    numbered = [{**row, "eid": eid} for eid, row in enumerate(rows)]
    return sorted(numbered, key=lambda row: (row.get("time", 0), row["eid"]))


def shop(folder, **options):
    """Users and items whose keys overlap, with features of different widths and a label."""
    users = {"id": [1, 2, 3], "age": [30.0, 40.0, None], "plan": ["free", "paid", "free"]}
    items = {"id": [1, 2, 9], "vector": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]}
    buys = {"user": [1, 1, 2, 3], "item": [1, 2, 1, 2], "time": [4, 1, 2, 3], "stars": [5, 3, 4, 1]}
    follows = {"a": [1, 3], "b": [2, 1], "time": [0, 5]}
    tables = [
        ag.Nodes(
            pa.table(users),
            key="id",
            node_type="user",
            features="age",
            label="plan",
            categorical="plan",
        ),
        ag.Nodes(pa.table(items), key="id", node_type="item", features="vector"),
        ag.Edges(
            pa.table(buys),
            src="user",
            dst="item",
            src_type="user",
            dst_type="item",
            edge_type="buys",
            features="stars",
        ),
        ag.Edges(
            pa.table(follows),
            src="a",
            dst="b",
            src_type="user",
            dst_type="user",
            edge_type="follows",
        ),
    ]
    return convert(tables, folder, **options)
