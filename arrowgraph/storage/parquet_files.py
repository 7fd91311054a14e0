"""Writing a dataset's Parquet files."""

import os
import uuid
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.files import checksum, start_writeback
from arrowgraph.storage.meta import ALWAYS, DataFile

# A time filter skips whole row groups, and a scan holds one in memory.
ROW_GROUP_ROWS = 1 << 17
ROW_GROUP_BYTES = 16 << 20

# Delta encoding also packs ids into as few bits as they need, faster than a dictionary does.
_DELTA_ENCODED = ("eid", "time", "id", "src", "dst")


def write_parquet(
    work: Transaction,
    table: str,
    number: int,
    schema: pa.Schema,
    parts: Iterable[pa.Table],
    *,
    kind: str = "",
) -> DataFile:
    """Stage `parts` as this commit's file `number` of its `kind` in the folder `table`.

    Doing it again does no harm.
    """
    name = f"{table}/v{work.version:06}-{work.token}-{kind and f'{kind}-'}{number:05}.parquet"
    draft, rows, times = work.scratch / uuid.uuid4().hex, 0, []
    timeless, is_timed = 0, "time" in schema.names and table != "nodes"
    with pa.OSFile(str(draft), "wb") as sink, _writer(sink, schema) as writer:
        for part in parts:
            if not part.num_rows:
                continue
            if is_timed:
                part = part if table.startswith("node_") else without_always(part)
                ends = pc.min_max(part["time"]).as_py().values()
                times += [end for end in ends if end is not None]
                timeless += part["time"].null_count
            groups = max(-(-part.num_rows // ROW_GROUP_ROWS), -(-part.nbytes // ROW_GROUP_BYTES))
            writer.write_table(part, row_group_size=-(-part.num_rows // groups))
            rows += part.num_rows
    start_writeback(draft)
    span = min(times, default=None), max(times, default=None)
    size = draft.stat().st_size
    file = DataFile(name, size, checksum(draft), work.version, rows, *span, timeless=timeless)
    (work.staged / table).mkdir(exist_ok=True)
    os.replace(draft, work.staged / name)
    return file


def is_writable(column: pa.Field) -> bool:
    """Whether Parquet has a form for this column's type."""
    try:
        _leaves(pa.schema([column]))
    except (pa.ArrowException, OSError):
        return False
    return True


def without_always(rows: pa.Table) -> pa.Table:
    """`rows` with a null in place of each `time` that is `ALWAYS`."""
    if pc.min(times := rows["time"]).as_py() != ALWAYS:
        return rows
    times = pc.if_else(pc.equal(times, ALWAYS), None, times)
    return rows.set_column(rows.schema.get_field_index("time"), rows.field("time"), times)


def _leaves(schema: pa.Schema) -> list[pq.ColumnSchema]:
    """The columns as Parquet has them, with nested ones taken apart."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema).close()
    return list(pq.read_metadata(pa.BufferReader(empty.getvalue())).schema)


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    deltas = [
        each.name for each in schema if each.name in _DELTA_ENCODED and each.type == pa.int64()
    ]
    # Measured values rarely repeat, and trying a dictionary on them slows the writing.
    repeating = [
        each.name
        for each in schema
        if each.name == "weight" or not (each.name in deltas or pa.types.is_floating(each.type))
    ]
    leaves = _leaves(schema)
    # On vectors of floats, zstd saves a tenth more and takes two thirds longer.
    codecs = {
        leaf.path: "snappy"
        if leaf.max_repetition_level and leaf.physical_type in ("FLOAT", "DOUBLE")
        else "zstd"
        for leaf in leaves
    }
    return pq.ParquetWriter(
        sink,
        schema,
        compression=codecs,
        compression_level={path: 1 for path, codec in codecs.items() if codec == "zstd"},
        use_dictionary=repeating,
        dictionary_pagesize_limit=64 << 10,  # give up early on values that hardly repeat
        write_batch_size=8192,
        # No filter uses the range of a list's items.
        write_statistics=[leaf.path for leaf in leaves if not leaf.max_repetition_level],
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )
