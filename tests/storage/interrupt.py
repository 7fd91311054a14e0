"""Interrupts one kind of write at each of its steps, and checks the folder afterwards.

Run as a program, so that forking never touches the test runner: `interrupt.py FOLDER WRITE FAULT`.
A step is a change to the file system. Prints what each interruption left behind.
"""

import itertools
import json
import os
import resource
import shutil
import sys
from pathlib import Path

import arrowgraph as ag
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import convert, random_edges, rows
from tests.faults import interrupted, strike

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "open"}
QUERY = "FROM edges ORDER BY eid"

root, kind, fault = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
start, dest = root / "start", root / "dest"
new_rows = random_edges(300, seed=1)


def write():
    if kind == "compact":
        return ag.open(dest).compact(progress=False)
    return convert(new_rows, dest, mode=kind, features=["x"])


def reset():
    shutil.rmtree(dest, ignore_errors=True)
    if start.exists():
        shutil.copytree(start, dest)


def state():
    if not (dest / "meta.json").exists():
        return None
    dataset = ag.open(dest)
    dataset.verify()
    return dataset.version, rows(dataset, QUERY)


def arm(step):
    if fault == "quota":  # real writes fail, Arrow's and DuckDB's too
        resource.setrlimit(resource.RLIMIT_FSIZE, (step * 2500, step * 2500))
        return
    changes, private = itertools.count(), itertools.count()

    def on_event(event, arguments):
        if event not in CHANGES or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        path = str(arguments[1] if event == "os.rename" else arguments[0])
        if os.path.isabs(path) and not path.startswith(str(dest)):
            return
        if fault == "full" and event in ("os.remove", "os.rmdir"):
            return
        # Steps within the staging folder are many and alike, so a sample of them will do.
        staging = not os.path.isabs(path) or "/scratch/" in path or "/files/" in path
        if (staging and next(private) % 12) or next(changes) < step:
            return
        strike(fault)

    sys.addaudithook(on_event)


if kind != "create":
    convert(random_edges(200), start, features=["x"])
    convert(random_edges(20, seed=2), start, mode="append")
reset()
old = state()
write()
new = state()
outcomes = []
for step in itertools.count():
    reset()
    if not interrupted(write, fault, arm, step):
        break
    found = state()
    assert found in (old, new), step
    outcomes.append("old" if found == old else "new")
    if found == old or kind in ("overwrite", "compact"):
        write()
    else:  # it had committed: any later writer clears up
        convert(new_rows.slice(0, 0), dest, mode="append")
    assert state()[1] == new[1], step
    meta = Snapshot.open(dest).meta
    expected = {"meta.json", "edges", "nodes", *(file.path for file in meta.files)}
    left = {str(path.relative_to(dest)) for path in dest.rglob("*")} - {".arrowgraph-lock"}
    assert left == expected and meta.deepgnn, (step, left ^ expected)
assert state() == new
print(json.dumps(outcomes))
