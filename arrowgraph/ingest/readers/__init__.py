"""Files and in-memory tables as chunks of Arrow rows."""

from arrowgraph.ingest.readers.opening import open_source

__all__ = ["open_source"]
