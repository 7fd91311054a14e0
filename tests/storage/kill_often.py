"""Kills random writes to one dataset at random moments, and checks it after each kill.

It is run by hand: `python -m tests.storage.kill_often [KILLS] [SEED]`. Each write first runs to its
end on a copy, which gives the one other state that the dataset may be found in.
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import redirect_stderr
from datetime import timedelta
from io import StringIO
from pathlib import Path

import arrowgraph as ag
from tests.datasets import assert_tidy, convert, random_edges
from tests.storage.writes import visible
from tests.support import skip_syncs

KILLS_A_WRITE = 8


def random_write(rng, state):
    seed, version = rng.randrange(10**6), rng.choice(list(state))
    rows = random_edges(40, seed=seed).append_column("call", [rng.sample(range(150), 40)])
    node, tags = rng.choice(state[max(state)][1])["src"], state[version][0]
    options = {"row_key": "call", "features": ["x"]}
    writes = {
        "append": lambda place: convert(rows, place, mode="append"),
        "upsert": lambda place: convert(rows, place, mode="upsert"),
        "overwrite": lambda place: convert(rows, place, mode="overwrite", **options),
        "delete": lambda place: ag.open(place).delete(f"src = {node}", progress=False),
        "expire": lambda place: ag.open(place).expire(seed % 150, progress=False),
        "erase": lambda place: ag.open(place).erase([node], progress=False),
        "compact": lambda place: ag.open(place).compact(progress=False),
        "tag": lambda place: ag.open(place, version=version).tag(
            tags[0] if tags else f"t{seed}", remove=bool(tags)
        ),
        "restore": lambda place: ag.open(place).restore(version),
        "vacuum": lambda place: ag.open(place).vacuum(timedelta(0)),
    }
    kind = "vacuum" if len(state) > 5 and seed % 2 else rng.choice(list(writes))
    return kind, writes[kind]


def run(write, place, kill_after=None):
    """Whether a forked child was killed before it finished."""
    if not (child := os.fork()):
        try:
            with redirect_stderr(StringIO()):
                write(place)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def main(root, kills, rng):
    folder, copy, outcomes = root / "dataset", root / "copy", Counter()
    first = random_edges(60).append_column("call", [range(60)])
    # Once in this process, so that no child spends its life on imports.
    convert(first, folder, mode="upsert", row_key="call", features=["x"]).verify()
    with redirect_stderr(StringIO()):
        ag.open(folder).erase([0], progress=False).expire(9, progress=False).compact(progress=False)
    old = visible(folder)
    while outcomes.total() < kills:
        kind, write = random_write(rng, old)
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(folder, copy)
        start = time.perf_counter()
        run(write, copy)
        took, new = time.perf_counter() - start, visible(copy)
        for _ in range(KILLS_A_WRITE):
            killed = run(write, folder, took * rng.random() ** 0.7)
            found = visible(folder)
            assert found == new or (killed and found == old), kind
            outcomes[kind, "old" if found == old else "new"] += killed
            if found != old or not killed:
                break
        old = found
        if rng.random() < 0.05:
            ag.open(folder).verify()
    ag.open(folder).vacuum().verify()
    assert_tidy(folder)
    print(f"It survived {outcomes.total():,} kills. They left the old state, or the new one:")
    for kind in sorted({kind for kind, _ in outcomes}):
        print(f"  {kind:<10}{outcomes[kind, 'old']:>5}{outcomes[kind, 'new']:>5}")


if __name__ == "__main__":
    skip_syncs()
    given = list(map(int, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as scratch:
        main(
            Path(scratch), given[0] if given else 1000, random.Random(given[1] if given[1:] else 0)
        )
