"""Interrupts an index build at each of its writes, and checks that a rerun mends everything.

Run as a program, so that forking never touches the test runner: `FOLDER WORK FAULT`. Prints the
number of interruptions.
"""

import gc
import itertools
import os
import shutil
import sys
from pathlib import Path

import arrowgraph as ag
from tests.core import plain
from tests.faults import interrupted, strike

root, work, fault = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
folder, index, start = root / "graph", root / "graph" / ".index", root / "start"


def answer():
    return plain.plain(ag.open(folder).graph().neighbors(range(12), None, [30]))


def listing():
    """Each file's place and size."""
    gc.collect()  # the last graph's workspace goes with it
    return sorted(
        (str(path), path.name == "manifest" or path.is_dir() or path.stat().st_size)
        for path in index.rglob("*")
    )


def reset():
    shutil.rmtree(index, ignore_errors=True)
    if start.exists():
        shutil.copytree(start, index)


def arm(step):
    steps = itertools.count()

    def failing(function, half_done=None):
        def call(*arguments, **options):
            if next(steps) < step:
                return function(*arguments, **options)
            if half_done:
                half_done(function, *arguments)
            strike(fault)

        return call

    os.pwrite = failing(os.pwrite, lambda write, file, data, at: write(file, data[:5], at))
    Path.write_bytes = failing(Path.write_bytes, lambda write, path, data: write(path, data[:30]))
    os.replace, os.rename = failing(os.replace), failing(os.rename)
    if fault == "kill":
        shutil.rmtree = failing(shutil.rmtree)


plain.write(folder, plain.random_edges(0, 60))
gc.freeze()  # spares each collection the imports
if work != "create":
    answer()
    listing()
    shutil.copytree(index, start)
    times, count = {"append": ((80, 90), 10), "late": ((0, 90), 10), "merge": ((0, 90), 30)}[work]
    plain.write(folder, plain.random_edges(1, count, times=times, first_eid=60), "append")
reset()
expected, files = answer(), listing()
for step in itertools.count():
    reset()
    if not interrupted(answer, fault, arm, step):
        break
    assert answer() == expected, step
    assert listing() == files, (step, listing(), files)
print(step)
