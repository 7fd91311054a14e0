"""Readers, column mapping, keys, times, and the conversion."""
