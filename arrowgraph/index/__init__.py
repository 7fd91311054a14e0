"""Arrays derived from a dataset, in immutable segments: building, merging and reading them."""
