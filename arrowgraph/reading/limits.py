"""What the readers refuse. Each limit lies well above real use."""

from arrowgraph.exceptions import InputError

MAX_LINE_BYTES = 64 << 20
MAX_COLUMNS = 65_536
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


def check_column_count(count: int, origin: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{origin} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put a wide vector in one list column."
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
