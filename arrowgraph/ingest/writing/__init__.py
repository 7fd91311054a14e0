"""From checked rows to a dataset's files: staging, key mapping, sorting and writing."""
