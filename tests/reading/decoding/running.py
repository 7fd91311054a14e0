"""Running decoders, and reading their chunks back as tuples."""

from inspect import isroutine

from arrowgraph.decoders import Decoder
from arrowgraph.reading.decoding.driver import decode_records
from arrowgraph.reading.records import slot_of
from arrowgraph.reading.source import ReadOptions


class Calling(Decoder):
    def __init__(self, function):
        self.function = function

    def decode(self, line):
        return self.function(line)


def run(source, decoder, *, workers=1, skip_errors=False, chunk_bytes=32 << 20, **options):
    decoder = Calling(decoder) if isroutine(decoder) else decoder
    reading = ReadOptions(chunk_bytes=chunk_bytes)
    chunks = decode_records(
        source, decoder, options=reading, workers=workers, skip_errors=skip_errors, **options
    )
    return list(chunks)


def node(src, *features):
    return src, -1, 0, 1.0, None, None, list(features)


def rows_of(chunks, table):
    """Each record as a dict. Its `features` are `{slot: (Arrow type, value)}`, without the gaps."""
    found = []
    for records in (getattr(chunk, table) for chunk in chunks):
        records.validate(full=True)
        rows = [{"features": {}} for _ in range(len(records))]
        for field, column in zip(records.schema, records.columns, strict=True):
            for row, value in zip(rows, column.to_pylist(), strict=True):
                if slot_of(field) is None:
                    row[field.name] = value
                elif value is not None:
                    assert slot_of(field) not in row["features"]
                    row["features"][slot_of(field)] = (field.type, value)
        found += rows
    return found
