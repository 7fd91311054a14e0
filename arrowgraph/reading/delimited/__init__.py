"""CSV, TSV and whitespace edge lists."""
