"""Compiled queries over mapped partitions."""
