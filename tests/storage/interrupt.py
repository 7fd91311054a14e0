"""Interrupts every kind of write at each of its steps, and checks the folder afterwards.

A step is a change to the file system. Run as a program, `interrupt.py FOLDER`, since an audit hook
cannot be removed. Prints what each interruption left behind.
"""

import itertools
import json
import os
import resource
import shutil
import sys
from collections import defaultdict
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from pathlib import Path

import arrowgraph as ag
from arrowgraph.storage.commit import transaction
from arrowgraph.storage.meta_file import read_meta
from arrowgraph.storage.stores import STAGING
from tests.datasets import assert_tidy
from tests.faults import strike
from tests.storage.writes import WRITES, prepare, visible
from tests.support import skip_syncs

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "open"}
BINARIES = (".map", ".index", ".data", ".timestamp", ".alias")

listeners = []


def on_event(event, arguments):
    if listeners and event in CHANGES and (event != "open" or arguments[2] & os.O_CREAT):
        listeners[0](event, str(arguments[1] if event == "os.rename" else arguments[0]))


@contextmanager
def before_each_step(dest, act, *, removals):
    alike = defaultdict(itertools.count)

    def listen(event, path):
        if os.path.isabs(path) and not path.startswith(str(dest)):
            return
        if path.endswith(("/draft", "-lock")) or (event == "os.mkdir" and os.path.isdir(path)):
            return  # it leaves the same as the next step
        if event in ("os.remove", "os.rmdir") and not removals:
            return
        # Steps on staged files, and on binaries, are many and alike, so a sample of them will do.
        staged = not os.path.isabs(path) or "/scratch/" in path or "/files/" in path
        every = 48 if staged else 8 if path.endswith(BINARIES) else 1
        if not next(alike[every]) % every:
            act()

    listeners.append(listen)
    try:
        yield
    finally:
        listeners.clear()


def link_tree(source, target):
    """A copy that shares the files, which a dataset never changes, but not the lock."""
    for folder, _, names in os.walk(source):
        there = f"{target}{folder.removeprefix(str(source))}"
        os.mkdir(there)
        for name in names:
            with suppress(FileNotFoundError):  # another thread of the writer has moved it
                copy = shutil.copyfile if name.endswith("-lock") else os.link
                copy(f"{folder}/{name}", f"{there}/{name}")


def stamps(dest):
    """Each name and, for a file, what tells whether it is still the same one."""
    found = set()
    for folder, folders, names in os.walk(dest):
        inside = folder.removeprefix(str(dest))
        found |= {(f"{inside}/{name}", None) for name in folders}
        for name in (name for name in names if not name.endswith("-lock")):
            status = os.stat(f"{folder}/{name}")
            found.add((f"{inside}/{name}", (status.st_ino, status.st_size, status.st_mtime_ns)))
    return frozenset(found)


class Trial:
    """One kind of write. Each fault gives the folders that it leaves, step by step."""

    def __init__(self, kind, root):
        self.write, self.root, self.numbers = WRITES[kind], root, itertools.count()
        root.mkdir()
        prepare(kind, root / "start")
        self.untouched, self.seen, dest = stamps(root / "start"), {}, self.copy()
        self.old = self.visible(dest)
        self.write(dest)
        self.new, self.offers_binaries = self.visible(dest), read_meta(dest).deepgnn is not None
        assert self.new != self.old
        ag.open(dest).verify()

    def visible(self, dest):
        """Readers never look into the staging folder, so many steps show them the same files."""
        files = frozenset(each for each in stamps(dest) if STAGING not in each[0])
        if files not in self.seen:
            self.seen[files] = visible(dest)
        return self.seen[files]

    def copy(self, source=None):
        link_tree(source or self.root / "start", dest := self.root / f"{next(self.numbers)}.d")
        return dest

    def kill(self):
        """A kill leaves the folder as it is at that moment, so one write shows all its steps."""
        dest, left = self.copy(), []
        with before_each_step(dest, lambda: left.append(self.copy(dest)), removals=True):
            self.write(dest)
        return left

    def full(self):
        for step in itertools.count():
            dest, steps, struck = self.copy(), itertools.count(), []

            def fail(step=step, steps=steps, struck=struck):
                if next(steps) >= step:
                    struck.append(step)
                    strike("full")

            self.truthfully(dest, before_each_step(dest, fail, removals=False))
            if not struck:
                return
            yield dest

    def quota(self):
        """Real writes fail, Arrow's and DuckDB's too."""
        for size in (0, *(200 << step for step in range(20))):
            if self.truthfully(dest := self.copy(), file_size_limit(size)):
                return
            yield dest

    def truthfully(self, dest, fault):
        """Whether the write succeeded. What it says must be what a reader then finds."""
        try:
            with fault:
                self.write(dest)
        except ag.WriteError as error:
            said = self.new if "is committed" in str(error) else self.old
            assert self.visible(dest) == said, error
            return False
        assert self.visible(dest) == self.new
        return True

    def outcomes(self, fault):
        for step, dest in enumerate(getattr(self, fault)()):
            found = self.visible(dest)
            assert found in (self.old, self.new), step
            yield "old" if found == self.old else "new"
            if stamps(dest) == self.untouched:  # the writer has cleared up after itself
                continue
            with transaction(dest, may_exist=True):  # any later writer finishes it, or undoes it
                pass
            assert self.visible(dest) == found, step
            if found is None:
                assert not list(dest.glob("*")), step
            elif found == self.old:
                assert_tidy(dest)
            if found == self.old and step % 4 == 3:
                self.write(dest)
                found = self.visible(dest)
                assert found == self.new, step
            if found == self.new:
                root = read_meta(dest)
                assert root.version == max(self.new), step
                assert (root.deepgnn is not None) == self.offers_binaries, step
                assert_tidy(dest)


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


if __name__ == "__main__":
    skip_syncs()
    sys.addaudithook(on_event)
    found = {}
    for kind in WRITES:
        print(kind, file=sys.stderr)
        with redirect_stderr(StringIO()):
            trial = Trial(kind, Path(sys.argv[1], kind))
            found[kind] = {name: list(trial.outcomes(name)) for name in ("kill", "full", "quota")}
    print(json.dumps(found))
