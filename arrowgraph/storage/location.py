"""A local path, or a place in an object store that fsspec reaches."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from arrowgraph._optional import require
from arrowgraph.exceptions import (
    ArgumentError,
    ArrowGraphError,
    MissingDependencyError,
    NotFoundError,
    StoreError,
)

TRANSFERS = 8  # requests at once

_S3 = ("s3", "s3a")
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True, repr=False)
class Remote:
    """A file or folder by its URI. Its text never shows a password or a signed query."""

    uri: str

    def __str__(self) -> str:
        shown = re.sub(r"(?<=://)[^/]*:[^/]*@", "", self.uri, count=1)
        return shown.partition("?")[0] if self.is_http else shown

    __repr__ = __str__

    def __truediv__(self, name: object) -> Remote:
        folder, mark, query = self.uri.partition("?") if self.is_http else (self.uri, "", "")
        return Remote(f"{folder.rstrip('/') if mark else folder}/{name}{mark}{query}")

    @property
    def parent(self) -> Remote:
        return Remote(self.uri.rpartition("/")[0])

    @property
    def protocol(self) -> str:
        return self.uri.partition("://")[0]

    @property
    def is_s3(self) -> bool:
        return self.protocol in _S3

    @property
    def is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @contextmanager
    def reaching(self) -> Iterator[tuple[Any, str]]:
        """The file system and this path in it. In the block, its errors become ours."""
        fsspec = require("fsspec", f"Reading {self}", "fsspec")
        if self.is_s3:
            require("s3fs", f"Reading {self}", "s3fs")
        # A listing that is remembered would hide other writers' commits.
        options = {"use_listings_cache": False} if self.is_s3 else {}
        try:
            yield fsspec.core.url_to_fs(self.uri, **options)  # cached, and made anew after a fork
        except ArrowGraphError:
            raise
        except ImportError as error:
            raise MissingDependencyError(f"Reading {self} needs a package: {error}") from None
        except Exception as error:  # each store's client has errors of its own
            # fsspec says that a URL is not found whatever went wrong, and keeps that as the cause.
            failure = (error.__cause__ if self.is_http else None) or error
            if isinstance(failure, FileNotFoundError) or getattr(failure, "status", None) == 404:
                raise NotFoundError(f"{self} does not exist.") from None
            cause = f"{type(failure).__name__}: {failure}"
            for secret in re.findall(r"://[^/]*:([^/]+)@", self.uri) + self.uri.split("?", 1)[1:]:
                cause = cause.replace(secret, "...")
            raise StoreError(
                f"Cannot reach {self} ({cause}). Check the address and the credentials, then try "
                "again."
            ) from None

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        with self.reaching() as (files, path):
            data = bytes(files.cat_file(path, start=start, end=end))
        # A web server may ignore the range, and send the whole file.
        return data[start:end] if end is not None and len(data) > end - (start or 0) else data

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[IO[bytes]]:
        with self.reaching() as (files, path):
            if self.is_http:
                # A web server need not serve ranges, so the file is fetched once, and whole.
                with tempfile.TemporaryFile() as copy:
                    files.get_file(path, copy)
                    copy.seek(0)
                    yield copy
            else:
                with files.open(path, mode, _BLOCK_BYTES) as file:
                    yield file

    def sizes_of(self, names: Sequence[str]) -> list[int | None]:
        """The sizes of these files below this folder; None for one that is missing."""
        if not self.is_http:
            return list(map(self.sizes().get, names))

        def size(name: str) -> int | None:
            with suppress(NotFoundError), (self / name).reaching() as (files, path):
                told = files.size(path)
                return len(files.cat_file(path)) if told is None else int(told)
            return None

        with ThreadPoolExecutor(TRANSFERS) as pool:  # a web server has no listing to rely on
            return list(pool.map(size, names))

    def sizes(self) -> dict[str, int]:
        """Every file below this folder, by its relative path, from one listing."""
        with self.reaching() as (files, path):
            found = files.find(path, detail=True)
        start = len(path.rstrip("/")) + 1
        return {
            name[start:]: entry["size"]
            for name, entry in found.items()
            if name[start:] and not name.endswith("/") and entry["type"] == "file"
        }


Location = Path | Remote


def locate(place: str | os.PathLike[str] | Remote) -> Location:
    """What a user's path or URI names."""
    if isinstance(place, Remote):
        return place
    if not isinstance(place, str | os.PathLike):
        raise ArgumentError(f"Expected a path or a URI, not {place!r}.")
    text = os.fspath(place)
    if "\0" in text:
        raise ArgumentError(f"A path cannot have a NUL character, as {text!r} has.")
    if text.startswith("file://"):
        return Path(unquote(urlsplit(text).path))
    # pathlib makes `s3:/bucket` of `s3://bucket`.
    uri = re.fullmatch(r"([a-z][a-z0-9+]+):(//?)(.+?)/*", text, re.DOTALL)
    if uri and (uri[2] == "//" or not os.path.exists(f"{uri[1]}:")):
        return Remote(f"{uri[1]}://{uri[3]}")
    return Path(text).expanduser()


def absolute(place: Location) -> Location:
    return place.resolve() if isinstance(place, Path) else place
