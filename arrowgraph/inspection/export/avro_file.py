"""Arrow batches as an Avro container file."""

import json
import os
import zlib
from pathlib import Path

import fastavro
import pyarrow as pa

from arrowgraph.inspection.export.avro_encoding import encode, joined_bytes
from arrowgraph.inspection.export.avro_schema import record_schema

_HEADER = {"type": "map", "values": "bytes"}


def write_avro(batches: pa.RecordBatchReader, path: Path, name: str) -> int:
    """Write one deflated block a batch, and count the records. Every field may be null."""
    schema = record_schema(list(batches.schema), name)
    metadata = {"avro.schema": json.dumps(schema).encode(), "avro.codec": b"deflate"}
    marker, records = os.urandom(16), 0
    with path.open("wb") as file:
        file.write(b"Obj\x01")
        fastavro.schemaless_writer(file, _HEADER, metadata)
        file.write(marker)
        for batch in batches:
            if batch.num_rows:
                block = zlib.compress(joined_bytes(encode(batch.to_struct_array())), 1, wbits=-15)
                fastavro.schemaless_writer(file, "long", batch.num_rows)
                fastavro.schemaless_writer(file, "bytes", block)
                file.write(marker)
                records += batch.num_rows
    return records
