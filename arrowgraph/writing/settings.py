"""The settings of a conversion that do not belong to one table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from arrowgraph._machine import cores
from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sizes import format_size, parse_size

DEFAULT_MEMORY_LIMIT = "4GB"
MIN_MEMORY_LIMIT = 16 * 10**6
MAX_PARTITIONS = 4096

_CHOICES = {
    "mode": ("create", "overwrite", "append"),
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
        if self.ids not in (None, meta.ids):
            raise ArgumentError(f"The dataset has ids={meta.ids!r}, so an append cannot change it.")
        if meta.options["binary"] and not self.binary:
            raise ArgumentError("The dataset has binaries, so an append must write them too.")
        return replace(
            self,
            ids=meta.ids,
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
    def skip_errors(self) -> bool:
        return self.on_error == "skip"

    # How the memory is shared out. The stages follow each other, so each may use most of it.

    @property
    def memory(self) -> int:
        return parse_size(DEFAULT_MEMORY_LIMIT if self.memory_limit is None else self.memory_limit)

    @property
    def chunk_bytes(self) -> int:
        return min(self.memory // 96, 32 << 20)

    @property
    def part_bytes(self) -> int:
        """The rows that one task sorts, which also become one Parquet file."""
        return min(self.memory // 20, 128 << 20)

    def part_bytes_for(self, total: int) -> int:
        """Smaller parts where `total` bytes would make too few to keep several cores busy."""
        return min(self.part_bytes, max(total // 6, 16 << 20))

    @property
    def threads(self) -> int:
        return min(self.workers or cores(), self.memory // (8 * self.part_bytes))

    @property
    def database_bytes(self) -> int:
        return max(self.memory // 2, 96 << 20)  # with less, DuckDB fails instead of spilling
