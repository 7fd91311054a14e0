"""Local copies of sources that lie in an object store."""

import glob
import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import InputError, NotFoundError
from arrowgraph.storage.location import Remote, locate

_TRANSFERS = 8


@dataclass(frozen=True)
class Mirror:
    """Keeps `s3://bucket/key` as `root/s3/bucket/key`, so that readers see the same folders.

    With `absolute`, local paths are made absolute, for workers that run in another folder.
    """

    root: Path
    absolute: bool = False

    def localize(self, source: Any) -> Any:
        """`source` with each URI in it downloaded. What is not a path stays as it is."""
        if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
            return [self.localize(entry) for entry in source]
        if not isinstance(source, str | os.PathLike):
            return source
        place = locate(source)
        if isinstance(place, Remote):
            return self._download(place)
        return place.absolute() if self.absolute else source

    def reword(self, text: str) -> str:
        """`text` with the URIs in place of their copies."""
        before, found, after = text.partition(f"{self.root}{os.sep}")
        if not found:
            return text
        protocol, _, rest = after.partition(os.sep)
        return f"{before}{protocol}://{self.reword(rest)}"

    def restore(self, name: str) -> str:
        """The path that `reword` makes `name` of."""
        protocol, is_uri, rest = name.partition("://")
        return str(self.root / protocol / rest) if is_uri else name

    def rename(self, chunk: Any) -> Any:
        """A reader's chunk, with the URI as its origin."""
        return replace(chunk, origin=self.reword(chunk.origin))

    def _download(self, place: Remote) -> Path:
        copy = self._copy_of(place)
        with place.reaching() as (files, path):
            if files.isfile(path):
                wanted = {path: copy}
            else:
                matches = (
                    files.glob(path) if glob.has_magic(path) and not files.isdir(path) else [path]
                )
                names = [name for match in matches for name in files.find(match) if name[-1] != "/"]
                # A path may differ from its URI in the host or the account, but never at its end.
                fixed = re.sub(r"/[^/]*[*?[].*", "", path, flags=re.DOTALL)
                uri = str(place).removesuffix(path[len(fixed) :])
                wanted = {name: self._copy_of(Remote(uri + name[len(fixed) :])) for name in names}
            if not wanted:
                raise NotFoundError(f"There is no file or folder at {place}.")
            for target in wanted.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(_TRANSFERS) as pool:
                list(pool.map(files.get_file, wanted, map(str, wanted.values())))
        return copy

    def _copy_of(self, place: Remote) -> Path:
        parts = str(place).partition("://")[2].split("/")
        if ".." in parts:
            raise InputError(f"Cannot read {place}: its path has '..'. Copy it to another name.")
        # The query tells two URLs apart, and may be a secret, so the name gets only its hash.
        if place.protocol.startswith("http") and (query := place.uri.partition("?")[2]):
            parts[-1] += "?" + hashlib.sha256(query.encode(errors="replace")).hexdigest()[:12]
        return self.root.joinpath(place.protocol, *parts)
