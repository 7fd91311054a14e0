"""The default engine: memory-mapped arrays that DuckDB sorts once."""
