"""The file system through which DuckDB, whose wheel has no S3 support, reads an object store.

A path carries the file's size, which meta.json knows, so that a query sends nothing but the range
requests that it needs. Files never change, so DuckDB may cache what it has read.
"""

from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from arrowgraph.storage.location import Remote
from arrowgraph.storage.sql import REMOTE_PROTOCOL


class DatasetFiles(AbstractFileSystem):
    protocol = REMOTE_PROTOCOL

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "size": _parse(path)[0], "type": "file"}

    def glob(self, path: str, **options: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> AbstractBufferedFile:
        return _File(self, path, cache_type="none", size=_parse(path)[0])


class _File(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return _parse(self.path)[1].read_bytes(start, end)


def _parse(path: str) -> tuple[int, Remote]:
    size, _, uri = path.removeprefix(f"{REMOTE_PROTOCOL}://").partition("/")
    return int(size), Remote(uri)
