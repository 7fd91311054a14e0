"""Changing a dataset in an object store in one step.

There is no lock. A writer uploads under names of its own, and one conditional write of meta.json
decides who has won. Only the winner's binaries are then copied to their fixed names, while
meta.json offers none. Each writer's journal lets any later one finish or undo its work.
"""

from __future__ import annotations

import json
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import (
    ArrowGraphError,
    ConcurrentWriteError,
    DestinationError,
    NotFoundError,
    StoreError,
    WriteError,
)
from arrowgraph.storage.commit import JOURNAL, STAGING, Transaction, check_contents, write_errors
from arrowgraph.storage.location import TRANSFERS, Remote
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.meta_file import META_NAME, encode, is_dataset
from arrowgraph.storage.snapshot import Snapshot

_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "412")


@dataclass(frozen=True)
class RemoteTransaction(Transaction):
    """`tag` is the ETag of the previous meta.json. `conditional` says that the store honours it."""

    folder: Remote
    tag: str | None
    conditional: bool

    def commit(self, meta: Meta) -> Snapshot:
        folder, own = self.folder, self.folder / STAGING / self.token
        binaries = [file.path for file in meta.binary_files if file.version == meta.version]
        added = [path for path in self._new(meta) if path not in set(binaries)]
        first = meta.without_binaries() if binaries else meta
        journal = {
            "version": meta.version,
            "first": first.to_json(),
            "final": meta.to_json(),
            "added": added,
            "binaries": binaries,
            "dropped": self._dropped(meta),
        }
        try:
            _write(own / JOURNAL, encode(journal))
            _each(lambda path: _upload(self.staged / path, folder / path), added)
            _each(lambda path: _upload(self.staged / path, own / path), binaries)
        except StoreError as error:
            raise WriteError(f"{error} Nothing was committed.") from None
        try:
            condition = _condition(self.tag) if self.conditional else {}
            # The client may have repeated a request that had already succeeded.
            won = _write(folder / META_NAME, encode(first.to_json()), **condition) or (
                set(added) <= _listed(_read(folder)[0]) and bool(added)
            )
            _settle(folder)
        except StoreError as error:
            raise WriteError(
                f"{error} The dataset is whole, but may or may not have this commit: "
                f"`arrowgraph info {folder}` shows version {meta.version} if it has."
            ) from None
        if not won:
            _clear(folder, self.token, added)  # another writer may have removed the journal
            raise ConcurrentWriteError(
                f"Another process committed to {folder} meanwhile, so nothing was written. "
                "Try again."
            )
        return Snapshot(folder, meta)


@contextmanager
def remote_transaction(folder: Remote, *, may_exist: bool) -> Iterator[Transaction]:
    """As `transaction`. Files are staged in the local temporary folder."""
    if folder.is_http:
        raise DestinationError(
            f"{folder} can only be read over HTTP. Write to a local folder or an object store."
        )
    token = uuid.uuid4().hex[:8]
    pending = _settle(folder)
    tag = _tag(folder / META_NAME)
    previous = Snapshot.open(folder) if is_dataset(folder) else None
    names = [] if previous else [name for name in _names(folder) if name not in pending]
    check_contents(
        folder, previous is not None, {name.partition("/")[0] for name in names}, may_exist
    )
    conditional = _honours_conditions(folder / STAGING / token / "probe")
    if previous is not None and not conditional:
        raise WriteError(
            f"The store of {folder} has no conditional writes, so two writers could lose each "
            "other's data. Append and overwrite are refused there: convert to a new place."
        )
    with (
        write_errors(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="arrowgraph-") as staging,
    ):
        yield RemoteTransaction(folder, Path(staging), previous, token, tag, conditional).prepared()


def _settle(folder: Remote) -> set[str]:
    """Finish the last commit and clear up after lost ones. Gives the files of undecided ones."""
    pending: set[str] = set()
    for name in _names(folder / STAGING):
        token, _, rest = name.partition("/")
        if rest != JOURNAL:
            continue
        with suppress(NotFoundError):  # another writer has settled it meanwhile
            journal = json.loads((folder / STAGING / name).read_bytes())
            now, tag = _read(folder)
            if now is None or journal["version"] > now.get("arrowgraph", {}).get("version", 0):
                pending.update(journal["added"])
                continue
            if now == journal["first"] != journal["final"]:
                _publish_binaries(folder, token, journal, tag)
                now = _read(folder)[0]
            won = now == journal["final"]
            _clear(folder, token, set(journal["dropped" if won else "added"]) - _listed(now))
    return pending


def _publish_binaries(folder: Remote, token: str, journal: dict[str, Any], tag: str | None) -> None:
    _each(lambda path: _copy(folder / STAGING / token / path, folder / path), journal["binaries"])
    _write(folder / META_NAME, encode(journal["final"]), **(_condition(tag) if tag else {}))


def _clear(folder: Remote, token: str, paths: Iterable[str]) -> None:
    own = folder / STAGING / token
    doomed = [folder / path for path in paths if ".." not in path.split("/")]
    _each(_delete, [*doomed, *(own / name for name in _names(own) if name != JOURNAL)])
    _delete(own / JOURNAL)


def _read(folder: Remote) -> tuple[dict[str, Any] | None, str | None]:
    tag = _tag(folder / META_NAME)  # first: with an outdated tag, a write merely fails
    try:
        return json.loads((folder / META_NAME).read_bytes()), tag
    except (NotFoundError, ValueError):
        return None, None


def _listed(document: dict[str, Any] | None) -> set[str]:
    if not document or "arrowgraph" not in document:
        return set()
    return {file.path for file in Meta.from_json(document).files}


def _honours_conditions(probe: Remote) -> bool:
    """Some servers that speak S3 accept a condition and ignore it."""
    if not probe.is_s3:
        return False
    _write(probe, b"probe")
    try:
        wrong = (_condition(None), _condition(f'"{"0" * 32}"'))
        return not any(_write(probe, b"again", **condition) for condition in wrong)
    except StoreError:  # and some say that it is not implemented
        return False
    finally:
        _delete(probe)


def _condition(tag: str | None) -> dict[str, str]:
    return {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}


def _write(place: Remote, data: bytes, **condition: str) -> bool:
    """False if the condition did not hold."""
    with place.reaching() as (files, path):
        if not place.is_s3:
            _make_parent(files, path)
            files.pipe_file(path, data)
            return True
        bucket, key, _ = files.split_path(path)
        try:
            files.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
        except OSError as error:
            response = getattr(error.__cause__, "response", {})
            if response.get("Error", {}).get("Code") in _CONFLICTS:
                return False
            raise
    return True


def _tag(place: Remote) -> str | None:
    with suppress(NotFoundError), place.reaching() as (files, path):
        return files.info(path).get("ETag") if place.is_s3 else None
    return None


def _names(folder: Remote) -> list[str]:
    with suppress(NotFoundError):
        return list(folder.sizes())
    return []


def _upload(source: Path, place: Remote) -> None:
    with place.reaching() as (files, path):
        if not place.is_s3:
            _make_parent(files, path)
        files.put_file(str(source), path)


def _copy(source: Remote, place: Remote) -> None:
    with source.reaching() as (files, path), place.reaching() as (_, target):
        files.cp_file(path, target)


def _delete(place: Remote) -> None:
    with suppress(NotFoundError), place.reaching() as (files, path):
        files.rm_file(path)


def _make_parent(files: Any, path: str) -> None:
    files.makedirs(path.rpartition("/")[0], exist_ok=True)


def _each(action: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        try:
            list(pool.map(action, items))
        except ArrowGraphError:
            pool.shutdown(cancel_futures=True)
            raise
