"""Looking at a dataset: its summary, the report, and exports."""
