"""Graph records from a `Decoder`, or from Avro files in the graph record schema."""

from typing import TYPE_CHECKING

from arrowgraph._lazy import lazy_exports

if TYPE_CHECKING:
    from arrowgraph.reading.decoding.driver import decode_records
    from arrowgraph.reading.decoding.record_files import graph_records, is_graph_records

__all__ = ["decode_records", "graph_records", "is_graph_records"]

# A worker process imports this package, and should not load the readers.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        f"{__name__}.driver": ("decode_records",),
        f"{__name__}.record_files": ("graph_records", "is_graph_records"),
    },
)
