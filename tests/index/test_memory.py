"""The peak memory of a conversion, a build and a planned pass, as another process sees it."""

import select
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

import arrowgraph as ag
from tests.support import ROOT

LIMIT = 200_000_000
EDGES, WIDTH = 1_000_000, 100  # twice the limit, and the pass gathers ten times it


def steps(folder, edges):
    from arrowgraph.data import DGDataLoader
    from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

    def chunk(start):
        src, dst = np.random.default_rng(start).integers(5000, size=(2, 10_000))
        x = pa.FixedSizeListArray.from_arrays(np.ones(len(src) * WIDTH, np.float32), WIDTH)
        return pa.record_batch({"src": src, "dst": dst, "time": start + np.arange(10_000), "x": x})

    rows = pa.RecordBatchReader.from_batches(chunk(0).schema, map(chunk, range(0, edges, 10_000)))
    options = {"features": ["x"], "binary": False, "memory_limit": LIMIT, "progress": False}
    graph = ag.convert(rows, folder, **options).graph(reads="planned")
    yield "conversion"
    graph.neighbors([0])
    yield "build"
    hooks = [NegativeEdgeSamplerHook(0, 5000), RecencyNeighborHook(num_nbrs=[10])]
    loader = DGDataLoader(graph.slice_events(edges // 2), 50, hooks=hooks)
    batches = islice(loader, edges // 300)
    assert sum(batch.nbr_edge_x[0].nbytes for batch in batches) == edges // 300 * 150 * 40 * WIDTH
    yield "pass"


def anonymous_bytes(process):
    usage = process.memory_info()
    return usage.rss - usage.shared


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's account of shared memory")
def test_no_step_grows_by_more_than_the_memory_limit(tmp_path):
    command, pipe = [sys.executable, "-m", __name__, tmp_path], subprocess.PIPE
    grown = {}
    with psutil.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        for _ in range(3):
            before = peak = anonymous_bytes(process)
            print(file=process.stdin, flush=True)
            while not select.select([process.stdout], [], [], 0.005)[0]:
                peak = max(peak, anonymous_bytes(process))
            grown[process.stdout.readline().strip()] = peak - before
    assert list(grown) == ["conversion", "build", "pass"] and process.returncode == 0
    assert 0 < max(grown.values()) < LIMIT, grown


if __name__ == "__main__":
    list(steps(Path(sys.argv[1], "small"), 20_000))  # imports and compiles
    input("ready\n")
    for name in steps(Path(sys.argv[1], "large"), EDGES):
        print(name, flush=True)
        sys.stdin.readline()
