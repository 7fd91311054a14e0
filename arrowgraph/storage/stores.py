"""The few operations that a commit needs, on a disk and in an object store.

Names are relative to the dataset. Each operation is whole or not at all, and safe to repeat.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import xxhash

from arrowgraph.exceptions import ArrowGraphError, NotFoundError, StoreError, UnsupportedError
from arrowgraph.storage.files import sync
from arrowgraph.storage.location import TRANSFERS, Remote
from arrowgraph.storage.meta_file import META_NAME

STAGING = ".arrowgraph-staging"


@dataclass(frozen=True)
class Disk:
    """A folder whose lock we hold, so no other writer is alive."""

    folder: Path
    is_locked: ClassVar[bool] = True

    def prepare(self, data: bytes) -> Path:
        """Put `data` on the disk now, so that writing it later needs no space."""
        path = self.folder / STAGING / xxhash.xxh3_128_hexdigest(data)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            draft = path.with_name("draft")
            draft.write_bytes(data)
            sync(draft)
            os.replace(draft, path)
        return path

    def write(self, name: str, data: bytes) -> None:
        self._move([(self.prepare(data), self.folder / name)])

    def create(self, name: str, data: bytes) -> bool:
        """False if the name is taken."""
        if (self.folder / name).exists():
            return False
        self.write(name, data)
        return True

    def replace_root(self, data: bytes, stamp: object) -> bool:
        self.write(META_NAME, data)
        return True

    def add(self, files: Sequence[tuple[Path, str]]) -> None:
        """Give staged files these names."""
        for source, _ in files:
            if source.stat().st_size:  # an empty one is only a name
                sync(source)
        self._move([(source, self.folder / name) for source, name in files])

    def promote(self, own: str, names: Sequence[str]) -> list[str]:
        """Bring files from the folder `own` to the top. Gives those that it no longer has."""
        gone = {name for name in names if not (self.folder / own / name).exists()}
        self._move([(self.folder / own / n, self.folder / n) for n in names if n not in gone])
        return sorted(gone)

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        """The files at the top and directly in these folders."""
        found: dict[str, int] = {}
        for prefix in ("", *(f"{name}/" for name in folders)):
            with suppress(FileNotFoundError), os.scandir(self.folder / prefix) as entries:
                found |= {prefix + e.name: e.stat().st_size for e in entries if e.is_file()}
        return found

    def children(self, name: str = "") -> set[str]:
        try:
            return set(os.listdir(self.folder / name))
        except FileNotFoundError:
            return set()

    def delete(self, names: Iterable[str]) -> None:
        paths = [self.folder / name for name in names]
        parents = {path.parent for path in paths}
        inside = {each for each in parents if each.resolve().is_relative_to(self.folder)}
        for path in paths:
            if path.parent in inside:
                path.unlink(missing_ok=True)
        for parent in inside - {self.folder}:
            with suppress(OSError):  # still in use
                parent.rmdir()

    def delete_tree(self, name: str) -> None:
        path = self.folder / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def each(self, action: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(map(action, items))

    def _move(self, moves: Sequence[tuple[Path, Path]]) -> None:
        parents = {target.parent for _, target in moves}
        for parent in parents:
            if not parent.exists():
                parent.mkdir()
                sync(parent.parent)
        for source, target in moves:
            os.replace(source, target)
        for parent in parents:
            sync(parent)


@dataclass(frozen=True)
class ObjectStore:
    """As `Disk`, with no lock. Conditions are sent unless the server has said that it has none."""

    folder: Remote
    takes_conditions: bool = True
    is_locked: ClassVar[bool] = False

    def honours_conditions(self, probe: str) -> bool:
        """Some servers that speak S3 accept a condition and ignore it. A failure is no answer."""
        if not (self.folder.is_s3 and self.takes_conditions):
            return False
        self.write(probe, b"probe")
        try:
            wrong = ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'})
            return not any(self._put(probe, b"again", **condition) for condition in wrong)
        finally:
            with suppress(StoreError):  # the next commit clears it
                self.delete([probe])

    def prepare(self, data: bytes) -> None:
        """Nothing can be reserved here."""

    def write(self, name: str, data: bytes) -> None:
        self._put(name, data)

    def create(self, name: str, data: bytes) -> bool:
        return self._put(name, data, IfNoneMatch="*")

    def replace_root(self, data: bytes, stamp: object) -> bool:
        """False if meta.json no longer has this stamp."""
        if stamp is None:
            return self.create(META_NAME, data)
        return self._put(META_NAME, data, IfMatch=stamp)

    def add(self, files: Sequence[tuple[Path, str]]) -> None:
        def upload(file: tuple[Path, str]) -> None:
            with (self.folder / file[1]).reaching() as (client, path):
                self._make_parent(client, path)
                client.put_file(str(file[0]), path)

        self.each(upload, files)

    def promote(self, own: str, names: Sequence[str]) -> list[str]:
        def copy(name: str) -> str | None:
            with suppress(NotFoundError), self.folder.reaching() as (client, path):
                client.cp_file(f"{path}/{own}/{name}", f"{path}/{name}")
                return None
            return name

        return list(filter(None, self.each(copy, names)))

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        parents = {"", *folders}
        found = _sizes(self.folder)
        return {name: found[name] for name in found if name.rpartition("/")[0] in parents}

    def children(self, name: str = "") -> set[str]:
        below = _sizes(self.folder / name if name else self.folder)
        return {each.partition("/")[0] for each in below}

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(NotFoundError), (self.folder / name).reaching() as (client, path):
                client.rm_file(path)

        self.each(remove, (name for name in names if ".." not in name.split("/")))

    def delete_tree(self, name: str) -> None:
        self.delete(f"{name}/{each}" for each in _sizes(self.folder / name))

    def each(self, action: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(TRANSFERS) as pool:
            try:
                return list(pool.map(action, items))
            except ArrowGraphError:
                pool.shutdown(cancel_futures=True)
                raise

    def _put(self, name: str, data: bytes, **condition: Any) -> bool:
        """False only if the condition did not hold. A 409 decides nothing, and raises."""
        condition = condition if self.takes_conditions else {}
        with (self.folder / name).reaching() as (client, path):
            if not self.folder.is_s3:
                self._make_parent(client, path)
                client.pipe_file(path, data)
                return True
            bucket, key, _ = client.split_path(path)
            try:
                client.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
            except OSError as error:
                code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
                if code in ("PreconditionFailed", "412"):
                    return False
                if code in ("NotImplemented", "501") and condition:
                    raise UnsupportedError(f"{self.folder} has no conditional writes.") from None
                raise
        return True

    def _make_parent(self, client: Any, path: str) -> None:
        if not self.folder.is_s3:
            client.makedirs(path.rpartition("/")[0], exist_ok=True)


Store = Disk | ObjectStore


def _sizes(folder: Remote) -> dict[str, int]:
    with suppress(NotFoundError):
        return folder.sizes()
    return {}
