"""Reading a whole source into plain Python values."""

from dataclasses import dataclass

import pyarrow as pa

from arrowgraph.reading.opening import open_source
from arrowgraph.reading.source import ColumnRequest, ReadOptions


@dataclass
class Read:
    source: object
    chunks: list
    notices: list

    @property
    def table(self):
        return pa.concat_tables([c.table for c in self.chunks], promote_options="permissive")

    @property
    def columns(self):
        return self.table.to_pydict()

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.table.to_pylist()]

    @property
    def lines(self):
        return [line for chunk in self.chunks for line in chunk.rows.tolist()]

    @property
    def rejects(self):
        return dict(reject for chunk in self.chunks for reject in chunk.rejects)


def read(source, *, verbatim=(), numeric=(), only=None, mentioned=(), **options):
    opened, notices = open_source(source, ReadOptions(**options), mentioned), []
    return Read(
        opened, list(opened.chunks(ColumnRequest(verbatim, numeric, only, notices.append))), notices
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
