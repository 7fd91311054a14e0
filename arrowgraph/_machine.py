"""The cores and memory that this process may use, within a container's limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")

# For cgroup v2 and v1: the limit, the usage, and the prefix of memory.stat's lines for the subtree.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cores() -> int:
    """How many threads can run at once, given the CPU affinity and any CPU quota."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _control_groups("cpu"):
        quota = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0].isdigit():  # no quota is "max" or -1
            counts.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(count or 1 for count in counts)


def total_memory() -> int:
    """Bytes of memory: the machine's, or the container's limit if that is lower."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """Bytes that can be had now without swapping. Page cache counts, as it can be reclaimed."""
    import psutil

    room = (max(limit - used, 0) for limit, used in _memory_limits())
    return min([psutil.virtual_memory().available, *room])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit over this process, with the bytes under it that cannot be reclaimed."""
    for group in _control_groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _number(group / limit_file)) is not None:
                words = _words(group / "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=False))
                cache = sum(
                    int(stat.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive")
                )
                yield limit, max((_number(group / usage_file) or 0) - cache, 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all above it, since each one's limit binds.

    In a container the lower ones may be missing, because its own is mounted as the top.
    """
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = _GROUPS / controller if controllers else _GROUPS, Path(name.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))


def _number(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdigit() else None


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def user_cache() -> Path:
    """Where derived files go when their source's folder is read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arrowgraph"
