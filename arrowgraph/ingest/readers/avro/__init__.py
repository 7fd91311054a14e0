"""Avro container files, decoded straight into Arrow columns."""

from arrowgraph.ingest.readers.avro.source import AvroSource

__all__ = ["AvroSource"]
