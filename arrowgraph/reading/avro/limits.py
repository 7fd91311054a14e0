"""How large and how deep an Avro file may be. Each limit is far above what writers produce."""

MAX_HEADER_BYTES = 16 << 20
MAX_BLOCK_BYTES = 256 << 20  # as stored, and after decompression
MAX_COLUMN_BYTES = 1 << 30  # one block in Arrow form
MAX_SCHEMA_DEPTH = 32
MAX_SCHEMA_TYPES = 100_000  # with each use of a named type counted in full
MAX_VALUE_DEPTH = 256  # of a recursive type
MAX_EMPTY_VALUES = 1 << 22  # in one block: nulls and empty records take no bytes to store
