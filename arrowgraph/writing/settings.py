"""The settings of a conversion that do not belong to one table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from arrowgraph._machine import available_memory, cores, total_memory
from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sizes import format_size, parse_size

MIN_MEMORY_LIMIT = 16 * 10**6
MAX_PARTITIONS = 4096

_LEAST_DEFAULT_MEMORY = 128 * 10**6
_COPIES_OF_A_PART = 4  # that a task holds at most, while it sorts and encodes
_MOST_PART_BYTES = 128 << 20

_CHOICES = {
    "mode": ("create", "overwrite", "append", "upsert"),
    "ids": (None, "keep", "dense"),
    "on_error": ("raise", "skip"),
}


@dataclass(frozen=True)
class Settings:
    mode: str = "create"
    ids: str | None = None
    on_error: str = "raise"
    binary: bool = True
    partitions: int | None = None
    memory_limit: int | str | None = None
    workers: int | None = None
    executor: Any = None
    decoder: Any = None
    dtypes: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                choices = " or ".join(repr(each) for each in allowed if each)
                raise ArgumentError(f"{name} must be {choices}, not {value!r}.")
        for name, most in (("partitions", MAX_PARTITIONS), ("workers", 1024)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and 1 <= value <= most):
                raise ArgumentError(f"{name} must be an int from 1 to {most}, not {value!r}.")
        if self.memory < MIN_MEMORY_LIMIT:
            raise ArgumentError(
                f"memory_limit must be at least {format_size(MIN_MEMORY_LIMIT)}, not "
                f"{self.memory_limit!r}. Write it with its unit, like '2GB'."
            )

    def continuing(self, meta: Meta) -> Settings:
        """These settings with what an existing dataset has settled."""
        if self.ids not in (None, meta.ids) and not meta.is_blank:
            raise ArgumentError(f"The dataset has ids={meta.ids!r}, so an append cannot change it.")
        if meta.options["binary"] and not self.binary:
            raise ArgumentError("The dataset has binaries, so an append must write them too.")
        return replace(
            self,
            ids=self.ids or meta.ids,
            binary=meta.options["binary"],
            partitions=self.partitions or meta.options["partitions"],
            memory_limit=self.memory_limit or meta.options["memory_limit"],
        )

    def stored(self) -> dict[str, Any]:
        """What meta.json keeps for appends."""
        return {
            "binary": bool(self.binary),
            "partitions": self.partitions or 1,
            "memory_limit": self.memory_limit,
        }

    @property
    def continues(self) -> bool:
        """Whether the dataset that is there, if any, keeps its rows."""
        return self.mode in ("append", "upsert")

    @property
    def skip_errors(self) -> bool:
        return self.on_error == "skip"

    # How the memory is shared out. The stages follow each other, so each may use all that the
    # rows held between them leave. The files depend on the memory, and never on the threads.

    @cached_property
    def memory(self) -> int:
        if self.memory_limit is not None:
            return parse_size(self.memory_limit)
        return max(min(total_memory() // 2, available_memory() * 3 // 4), _LEAST_DEFAULT_MEMORY)

    @property
    def held_bytes(self) -> int:
        """The rows that stay in memory from one stage to the next. The rest go to disk."""
        return self.memory // 4

    @property
    def chunk_bytes(self) -> int:
        return min(self.memory // 96, 32 << 20)

    @property
    def part_bytes(self) -> int:
        """The rows that one task sorts, which also become one Parquet file."""
        return min(self.memory // 20, _MOST_PART_BYTES)

    def part_bytes_for(self, total: int) -> int:
        """Smaller parts where `total` bytes would make too few to keep many cores busy."""
        return min(self.part_bytes, max(total // 16, 16 << 20))

    @cached_property
    def threads(self) -> int:
        room = (self.memory - self.held_bytes) // (_COPIES_OF_A_PART * self.part_bytes)
        return min(self.workers or cores(), room)

    def why_fewer_threads(self) -> str:
        gigabytes = (self.workers or 1) * _COPIES_OF_A_PART * _MOST_PART_BYTES * 4 // 3 // 10**9 + 1
        return (
            f"Using {self.threads} of the {self.workers} workers, as many as fit in "
            f"{format_size(self.memory)} of memory. All would fit with --memory-limit "
            f'{gigabytes}GB (memory_limit="{gigabytes}GB").'
        )

    @property
    def database_bytes(self) -> int:
        return max(self.memory // 2, 96 << 20)  # with less, DuckDB fails instead of spilling
