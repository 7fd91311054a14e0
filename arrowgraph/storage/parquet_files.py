"""Writing a table as a run of Parquet files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.storage.checksums import checksum
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.meta import DataFile

# A time filter skips whole files and row groups, and a scan holds one row group in memory.
ROW_GROUP_ROWS = 1 << 17
ROW_GROUP_BYTES = 16 << 20
ROW_GROUPS_A_FILE = 8

_NEARLY_ASCENDING = ("eid", "time", "id")


def write_parquet(
    work: Transaction,
    table: str,
    schema: pa.Schema,
    parts: Iterable[pa.Table],
    *,
    replaces: bool = False,
) -> list[DataFile]:
    """Stage `parts`, in order, as files of `table`. Names sort in the order of the rows."""
    (work.staged / table).mkdir(exist_ok=True)
    groups = _row_groups(parts)
    stem = f"{table}/v{work.version:06}-{work.token}{'-declared' if replaces else ''}"
    files: list[DataFile] = []
    group = next(groups, schema.empty_table())  # DuckDB needs one file to know the columns
    while group is not None:
        name = f"{stem}-{len(files):05}.parquet"
        path, rows, times = work.staged / name, 0, []
        with pa.OSFile(str(path), "wb") as sink, _writer(sink, schema) as writer:
            for _ in range(ROW_GROUPS_A_FILE):
                writer.write_table(group, row_group_size=ROW_GROUP_ROWS)
                rows += group.num_rows
                if "time" in schema.names and table != "nodes" and group.num_rows:
                    times += pc.min_max(group["time"]).as_py().values()
                if (group := next(groups, None)) is None:
                    break
        span = min(times, default=None), max(times, default=None)
        size = path.stat().st_size
        files.append(DataFile(name, size, checksum(path), work.version, rows, *span, replaces))
    return files


def is_writable(column: pa.Field) -> bool:
    """Whether Parquet has a form for this column's type."""
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([column])).close()
    except (pa.ArrowException, OSError):
        return False
    return True


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    deltas = [
        each.name for each in schema if each.name in _NEARLY_ASCENDING and each.type == "int64"
    ]
    # Floats and vectors rarely repeat, and trying a dictionary on them doubles the writing time.
    repeating = [
        each.name
        for each in schema
        if each.name == "weight" or not (each.name in deltas or pa.types.is_floating(each.type))
    ]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=repeating,
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )


def _row_groups(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    left = None
    for part in parts:
        if not part.num_rows:
            continue
        size = max(1, min(ROW_GROUP_ROWS, ROW_GROUP_BYTES * part.num_rows // (part.nbytes + 1)))
        left = part if left is None else pa.concat_tables([left, part])
        while left.num_rows >= size:
            yield left.slice(0, size)
            left = left.slice(size)
    if left is not None and left.num_rows:
        yield left
