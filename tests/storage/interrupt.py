"""Interrupts writes at each of their steps, and checks the folder afterwards.

Run as a program, so that no fork touches the test runner: `interrupt.py FOLDER FAULT WRITE...`.
A step is a change to the file system. Prints what each interruption left behind.
"""

import itertools
import json
import os
import resource
import shutil
import sys
from collections import defaultdict
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path

import arrowgraph as ag
from arrowgraph.storage.commit import transaction
from arrowgraph.storage.meta_file import read_meta
from tests.datasets import assert_tidy
from tests.faults import interrupted, strike
from tests.storage.writes import WRITES, prepare, visible

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "open"}
BINARIES = (".map", ".index", ".data", ".timestamp", ".alias")


def arm(dest, fault, struck, step):
    if fault == "quota":  # real writes fail, Arrow's and DuckDB's too
        resource.setrlimit(resource.RLIMIT_FSIZE, (step * step * 200,) * 2)
        return
    changes, alike = itertools.count(), defaultdict(itertools.count)

    def on_event(event, arguments):
        if event not in CHANGES or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        path = str(arguments[1] if event == "os.rename" else arguments[0])
        if os.path.isabs(path) and not path.startswith(str(dest)):
            return
        if path.endswith(("/draft", "-lock")) or (event == "os.mkdir" and os.path.isdir(path)):
            return  # it leaves the same as the next step
        if fault == "full" and event in ("os.remove", "os.rmdir"):
            return
        # Steps on staged files, and on binaries, are many and alike, so a sample of them will do.
        staged = not os.path.isabs(path) or "/scratch/" in path or "/files/" in path
        every = 48 if staged else 8 if path.endswith(BINARIES) else 1
        if next(alike[every]) % every or next(changes) < step:
            return
        struck.append(step)
        strike(fault)

    sys.addaudithook(on_event)


def truthfully(write, dest, struck, old, new):
    """What the writer says of a failure must be what a reader then finds."""
    try:
        with redirect_stderr(StringIO()) as notes:
            write(dest)
    except ag.WriteError as error:
        assert visible(dest) == (new if "is committed" in str(error) else old), error
        raise
    if struck or "is committed" in notes.getvalue():
        assert visible(dest) == new
        raise ag.WriteError("It was cut short after the commit.")


def outcomes_of(kind, fault, root):
    start, dest, write = root / "start", root / "dest", WRITES[kind]

    def reset():
        shutil.rmtree(dest, ignore_errors=True)
        if start.exists():
            shutil.copytree(start, dest)

    prepare(kind, start)
    reset()
    old = visible(dest)
    write(dest)
    new, offers_binaries = visible(dest), read_meta(dest).deepgnn is not None
    assert new != old
    for step in itertools.count():
        reset()
        struck = []
        work = partial(truthfully, write, dest, struck, old, new)
        if not interrupted(work, fault, partial(arm, dest, fault, struck), step):
            break
        found = visible(dest)
        assert found in (old, new), (kind, step)
        yield "old" if found == old else "new"
        with transaction(dest, may_exist=True):  # any later writer finishes it, or undoes it
            pass
        assert visible(dest) == found, (kind, step)
        if found == old and step % 4:
            if old is None:
                assert not list(dest.glob("*")), step
            else:
                assert_tidy(dest)
            continue
        if found == old:
            write(dest)
            assert visible(dest) == new, (kind, step)
        assert (read_meta(dest).version, read_meta(dest).deepgnn is not None) == (
            max(new),
            offers_binaries,
        )
        assert_tidy(dest)
    assert visible(dest) == new
    ag.open(dest).verify()


if __name__ == "__main__":
    folder, fault, *kinds = sys.argv[1:]
    print(json.dumps({kind: list(outcomes_of(kind, fault, Path(folder, kind))) for kind in kinds}))
