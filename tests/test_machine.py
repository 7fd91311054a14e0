import os
from types import SimpleNamespace

import psutil
import pytest

from arrowgraph import _machine

MACHINES = {
    "bare": ("", {}, (64, 9000, 7000)),
    "v2 without limits": (
        "0::/job",
        {"job/cpu.max": "max 100000", "job/memory.max": "max"},
        (64, 9000, 7000),
    ),
    "v2, limited above the process's own group": (
        "0::/pod/job",
        {
            "pod/cpu.max": "250000 100000",
            "pod/job/cpu.max": "max 100000",
            "pod/memory.max": "1000",
            "pod/memory.current": "900",
            "pod/memory.stat": "anon 300\nfile 600\nshmem 100\nactive_file 200\ninactive_file 300",
            "pod/job/memory.max": "4000",
            "pod/job/memory.current": "100",
        },
        (3, 1000, 600),
    ),
    "v1, with the container's group mounted as the top": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000",
            "memory/memory.usage_in_bytes": "1500",
            "memory/memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 400",
        },
        (1, 2000, 1000),
    ),
    "v1 without limits": (
        "4:memory:/\n2:cpu:/",
        {
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "9223372036854771712",
        },
        (64, 9000, 7000),
    ),
}


@pytest.mark.parametrize("name", MACHINES)
def test_limits(name, tmp_path, monkeypatch):
    own, files, expected = MACHINES[name]
    for path, text in {"own": own, **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text and text + "\n")
    monkeypatch.setattr(_machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(_machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    memory = SimpleNamespace(total=9000, available=7000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert (_machine.cores(), _machine.total_memory(), _machine.available_memory()) == expected
