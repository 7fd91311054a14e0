"""meta.json, commits, the Parquet layout, and DuckDB connections and views."""
