"""Which of a table's files make up each segment.

The division is a function of the list of files alone. So every process and host finds the same
segments without asking another, and versions share those that they have in common.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import xxhash

from arrowgraph.storage.meta import DataFile, Meta

# A segment swallows the next ones once they have this share of its rows. So a row is indexed
# again only log(appends) times, and there are at most five segments for a seed to look into.
_MERGED_FROM = 1 / 4
_LEAST_SHARE = 1 / 1024  # of the first segment; smaller ones count as this large


@dataclass(frozen=True)
class Segment:
    """Consecutive `files`, which follow `first_row` rows. `name` stands for them and all before."""

    name: str
    files: Sequence[DataFile]
    first_row: int
    rows: int

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """As a file's. None if it has no rows."""
        times = [time for file in self.files if file.rows for time in file.extent]
        return (min(times), max(times)) if times else None

    @cached_property
    def replaces(self) -> bool:
        return any(file.replaces for file in self.files)


def segments_of(meta: Meta, table: str) -> list[Segment]:
    """At least one, which may be empty."""
    groups: list[tuple[list[DataFile], int]] = []
    for _, commit in groupby(meta.tables[table].files, lambda file: file.version):
        files = list(commit)
        rows = sum(file.rows or 0 for file in files)
        while groups and max(rows, groups[0][1] * _LEAST_SHARE) >= groups[-1][1] * _MERGED_FROM:
            earlier, earlier_rows = groups.pop()
            files, rows = earlier + files, earlier_rows + rows
        groups.append((files, rows))
    # Named by content: a restored dataset may reach one version number in two ways.
    digest, segments, first_row = xxhash.xxh3_128(meta.dataset_id.encode()), [], 0
    for files, rows in groups or [([], 0)]:
        digest.update(repr([(file.rows, file.checksum) for file in files]).encode())
        if any(file.timeless for file in files):
            digest.update(b"timeless")  # in a static version, their time was 0
        segments.append(Segment(f"{table}-{digest.hexdigest()}", files, first_row, rows))
        first_row += rows
    return segments


def deletes_of(meta: Meta, table: str) -> Segment:
    """Not a segment, but named like one: the home of what the table's tombstones make necessary."""
    files, last = meta.tables[table].deletes, segments_of(meta, table)[-1]
    digest = xxhash.xxh3_128_hexdigest(repr([last.name, *(f.checksum for f in files)]).encode())
    return Segment(f"{table}-deletes-{digest}", files, 0, sum(file.rows or 0 for file in files))


def joint_of(meta: Meta) -> Segment:
    """Likewise, the home of what depends on all of the edges and all of the nodes."""
    names = [deletes_of(meta, table).name for table in ("edges", "nodes")]
    return Segment(f"joint-{xxhash.xxh3_128_hexdigest(repr(names).encode())}", (), 0, 0)


def segment_names(meta: Meta) -> set[str]:
    by_table = ([*segments_of(meta, table), deletes_of(meta, table)] for table in meta.tables)
    return {joint_of(meta).name, *(segment.name for segments in by_table for segment in segments)}
