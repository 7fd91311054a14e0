"""Graph words in SQL: the `degrees` view and the table macros."""

from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot


def all_statements(snapshot: Snapshot, *, temporary: bool = False) -> list[str]:
    """The statements that give a DuckDB connection the dataset's views and macros."""
    views = snapshot.view_statements(temporary=temporary)
    return [*views, *macro_statements(snapshot.meta, temporary=temporary)]


def macro_statements(meta: Meta, *, temporary: bool = False) -> list[str]:
    """The `degrees` view and the table macros, over the views `edges` and `nodes`."""
    return []
