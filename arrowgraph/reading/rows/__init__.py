"""From a reader's chunks to checked rows: column roles, keys, types and times."""
