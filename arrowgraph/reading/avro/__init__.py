"""Avro container files, decoded straight into Arrow columns."""

from arrowgraph.reading.avro.source import AvroSource

__all__ = ["AvroSource"]
