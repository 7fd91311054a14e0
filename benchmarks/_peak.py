"""The sampler of `harness.peak_bytes`: a process, since a thread would wait for the GIL.

It watches its parent between two lines of input, and prints the most bytes that were added.
"""

import os
import select
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PARENT = psutil.Process().parent()


def status(pid: int) -> dict[str, int]:
    try:
        lines = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    except OSError:
        return {}
    return {line[0][:-1]: int(line[1]) * 1024 for line in lines if line[-1] == "kB"}


def children() -> set[int]:
    return {child.pid for child in PARENT.children(recursive=True)} - {os.getpid()}


def anonymous(pids: set[int]) -> int:
    return sum(status(pid).get("RssAnon", 0) for pid in pids)


def main() -> None:
    sys.stdin.readline()
    has_mark = False
    with suppress(OSError):
        Path(f"/proc/{PARENT.pid}/clear_refs").write_text("5")  # resets the high-water mark
        has_mark = True
    seen = counted = children()
    own_before = status(PARENT.pid)["RssAnon"]
    before = own_before + anonymous(counted)
    print(flush=True)
    peak = mapped = samples = 0
    done = False
    while not done:
        done = bool(select.select([sys.stdin], [], [], 0.001)[0])
        samples += 1
        if samples % 20 == 0:
            # A child shows its parent's memory until it calls exec, so it must be seen twice.
            now = children()
            seen, counted = now, now & seen
        own = status(PARENT.pid)
        total = own["RssAnon"] + anonymous(counted)
        before = min(before, total)  # an allocator that frees late must not offset the work
        peak = max(peak, total - before)
        mapped = max(mapped, own["RssFile"] + own["RssShmem"])
    # The kernel's mark has the peaks between samples. It includes mapped files, whose share of it
    # is known only if they are still mapped.
    if has_mark and mapped - own["RssFile"] - own["RssShmem"] < 1e6:
        peak = max(peak, own["VmHWM"] - mapped - own_before)
    print(peak)


if __name__ == "__main__":
    main()
