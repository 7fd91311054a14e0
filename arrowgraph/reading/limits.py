"""What the readers refuse. Each limit lies well above real use."""

from collections.abc import Sequence

from arrowgraph.exceptions import InputError

MAX_LINE_BYTES = 64 << 20
MAX_COLUMNS = 65_536
MAX_NAMES_BYTES = 4 << 20  # of all of a table's columns
MAX_LEADING_LINES = 1_000_000
MAX_JSON_DEPTH = 32
MAX_JSON_FIELDS = 4_096

# Avro.
MAX_HEADER_BYTES = 16 << 20
MAX_BLOCK_BYTES = 256 << 20  # as stored, and after decompression
MAX_COLUMN_BYTES = 1 << 30  # one block in Arrow form
MAX_SCHEMA_DEPTH = 32
MAX_SCHEMA_TYPES = 100_000  # with each use of a named type counted in full
MAX_VALUE_DEPTH = 256  # of a recursive type
MAX_EMPTY_VALUES = 1 << 22  # in one block: nulls and empty records take no bytes to store


def check_columns(names: Sequence[str], origin: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put a wide vector in one list column."
        )
    if (size := sum(map(len, names))) > MAX_NAMES_BYTES:
        raise InputError(
            f"{origin}: its column names have {size:,} characters, and the limit is "
            f"{MAX_NAMES_BYTES:,}. Give it shorter ones."
        )


def too_deep(origin: str, line: int) -> InputError:
    return InputError(
        f"{origin}, line {line}: the JSON is nested deeper than the limit of "
        f"{MAX_JSON_DEPTH} levels."
    )


def too_long(what: str, origin: str, line: int) -> InputError:
    return InputError(
        f"{origin}, line {line}: the {what} is longer than the limit of "
        f"{MAX_LINE_BYTES >> 20} MiB. Check that the file is text, with one record a line."
    )


def check_json_record(data: bytes, end: int, chunk_bytes: int, origin: str, line: int) -> None:
    """Refuse the record `data[:end]` if the memory that `chunk_bytes` stands for cannot hold it.

    On its way to a dataset a record takes about 80 bytes a value, and 12 times its own size.
    """
    values, size = max(chunk_bytes // 2, 2 << 20), max(4 * chunk_bytes, 8 << 20)
    if end > MAX_LINE_BYTES:
        raise too_long("JSON record", origin, line)
    if end > size or (end > values and data.count(b",", 0, end) > values):
        raise InputError(
            f"{origin}, line {line}: one JSON record has more than {values:,} values or "
            f"{size:,} bytes, which is too much for the memory limit. Write one object a row "
            "(in pandas: orient='records'), or raise --memory-limit (memory_limit=)."
        )
