"""Timing, memory and printing that the benchmarks share."""

import ctypes
import gc
import os
import platform
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from arrowgraph._machine import cores

_failures: list[str] = []


def median_seconds(work: Callable[[], object], repeats: int = 5, warm_up: int = 1) -> float:
    for _ in range(warm_up):
        work()
    return statistics.median(seconds(work) for _ in range(repeats))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Watched:
    seconds: float
    peak_bytes: int
    output: str
    peak_disk: int


def watch(command: Sequence[object], disk: Path = Path()) -> Watched:
    """Run a command and sample, from outside, the anonymous memory of it and its children, and
    what it adds to the file system of `disk`.
    """
    start, peak = time.perf_counter(), 0
    used = most_used = psutil.disk_usage(str(disk)).used
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    while True:
        try:
            output = process.communicate(timeout=0.02)[0]
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, _anonymous_bytes(process))
            most_used = max(most_used, psutil.disk_usage(str(disk)).used)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args, output)
    return Watched(time.perf_counter() - start, peak, output, most_used - used)


def _anonymous_bytes(process: psutil.Process) -> int:
    try:
        usage = [each.memory_info() for each in (process, *process.children(recursive=True))]
    except psutil.NoSuchProcess:
        return 0
    return sum(each.rss - getattr(each, "shared", 0) for each in usage)


def peak_bytes(work: Callable[[], object]) -> int:
    """The most anonymous memory that one run of `work` adds to this process and its children.

    What `work` returns is counted. Run it once before, or its imports and compiling count too.
    """
    command = [sys.executable, Path(__file__).with_name("_peak.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as sampler:
        release_memory()
        print(file=sampler.stdin, flush=True)
        sampler.stdout.readline()  # it has its baseline
        try:
            result = work()  # noqa: F841 (held for the last sample)
        finally:
            output = sampler.communicate("\n")[0]
    return int(output)


def release_memory() -> None:
    """Return freed memory to the system, since reusing it would look free of cost."""
    gc.collect()
    if buffers := sys.modules.get("arrowgraph.sampling.buffers"):
        buffers._free.clear()  # our own pool of output arrays
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.{1 if count < 1e7 else 0}f} MB"


def verdict(check: Callable[..., object], *arguments: object) -> str:
    """A row's cell for a check. A failure waits for `exit_if_failed`, so other rows are kept."""
    try:
        check(*arguments)
    except Exception as error:
        traceback.print_exc()
        _failures.append(repr(error))
        return "FAILED"
    return "passed"


def exit_if_failed() -> None:
    if _failures:
        sys.exit(f"Checks failed: {'; '.join(_failures)}")


def evict(folder: Path) -> None:
    """Drop the files from the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def pyg_lib_python() -> Path:
    """The interpreter of the environment that `make pyg-lib` makes."""
    made = Path(__file__).parent.parent / "build/pyg-lib/bin/python"
    return Path(os.environ.get("PYG_LIB_PYTHON") or made)


def skewed_ids(rng: np.random.Generator, count: int, nodes: int) -> np.ndarray:
    """Ids below `nodes` with power-law frequencies; the busy ones are spread over the range."""
    ranks = (nodes * rng.random(count) ** 3).astype(np.int64)
    return np.random.default_rng(0).permutation(nodes)[ranks]


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table, under its title and the machine that gave the figures."""
    machine = f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"\n{title} ({machine})\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
