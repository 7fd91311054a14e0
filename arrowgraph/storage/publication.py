"""What follows a commit: meta.json, the binaries and the clean-up. Anyone may repeat it."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from arrowgraph._machine import user_cache
from arrowgraph.exceptions import DatasetError, NotFoundError, StoreError
from arrowgraph.storage.bundles import PATTERN
from arrowgraph.storage.files import checksum
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.meta_file import (
    META_NAME,
    Commit,
    commit_name,
    encode,
    read_newest,
    read_root,
    read_version_file,
    root_stamp,
    writer_of,
)
from arrowgraph.storage.snapshot import INDEX_FOLDER
from arrowgraph.storage.stores import STAGING, Store

JOURNAL = "journal.json"
RETRY_PAUSES = (0.0, 0.1, 0.4, 1.5)  # seconds


@dataclass(frozen=True)
class Journal:
    """What a writer leaves for whoever clears up after it, written before its first file.

    If it loses, the `added` files go. If it wins, the `dropped` files and the `retired` commits
    go, and so does the index of the dataset `unindexed`.
    """

    added: list[str]
    dropped: list[str]
    retired: list[int]
    unindexed: str | None

    def encoded(self) -> bytes:
        return encode(asdict(self))


def staging_of(number: int, token: str) -> str:
    """The folder of the writer who tries to make this commit."""
    return f"{STAGING}/{number}-{token}"


def attempts() -> Iterator[None]:
    for pause in RETRY_PAUSES:
        time.sleep(pause)
        yield


def published(store: Store) -> Commit | None:
    """The newest commit, after finishing its publication. None if there is no dataset."""
    while True:
        try:
            newest = read_newest(store.folder)
        except NotFoundError:
            return None
        if newest.is_published:
            return newest
        newest.check_features("requires_to_write", "change")
        name = commit_name(newest.history.commit)
        if whole := read_version_file(store.folder, name):
            publish(store, whole)
        elif read_newest(store.folder).history.commit == newest.history.commit:
            raise DatasetError(f"{store.folder / name} is missing. Restore it.")


def publish(store: Store, commit: Commit) -> None:
    """Put the commit's binaries in place, and make it meta.json, unless a later one is that."""
    meta, history, root = commit.meta, commit.history, _root(store)
    if root is not None and _rank(root) >= (history.commit, True):
        return
    offered = set(root.meta.binary_files if root else ())
    new = {file.path: file for file in meta.binary_files if file not in offered}
    # Binaries have fixed names. While they are swapped, meta.json offers none.
    swaps = any(file.path in new for file in offered)
    if swaps and not _advance_root(store, while_swapping(commit), is_final=False):
        return
    gone = store.promote(f"{staging_of(history.commit, history.token)}/files", list(new))
    if gone and (root := _root(store)) and _rank(root) >= (history.commit, True):
        pass  # another writer has finished this, and cleared up
    elif _are_whole(store, [new[name] for name in gone]):
        _advance_root(store, commit, is_final=True)
    else:
        _advance_root(store, _withdrawn(commit), is_final=True)
    _undo_late_changes(store, history.commit, new.keys() - gone)


def while_swapping(commit: Commit) -> Commit:
    return Commit.of(commit.path, commit.meta.without_binaries(), commit.history, publishing=True)


def clear_up(store: Store, newest: Commit | None) -> set[str]:
    """Follow the journals of decided commits, once `newest` is published.

    Gives the files of undecided ones, whose writers may be alive.
    """
    last = newest.history.commit if newest else 0
    undecided: set[str] = set()
    for name in sorted(store.children(STAGING), key=lambda name: (len(name), name)):  # by number
        text, _, token = name.partition("-")
        own, number = f"{STAGING}/{name}", int(text) if token and text.isdecimal() else 0
        journal = _read_journal(store, own) if number else None
        if max(number, 1) > last and not store.is_locked:
            undecided.update(journal.added if journal else ())
            continue
        if journal is not None:
            writer = writer_of(store.folder, number)
            if number <= last and writer == token:
                _finish(store, journal)
            elif number > last:  # its writer is dead
                store.delete([*journal.added, commit_name(number)])
            elif writer is not None:
                store.delete(journal.added)
            store.delete([f"{own}/{JOURNAL}"])
        store.delete_tree(own)
    if store.is_locked:
        store.delete_tree(STAGING)
    return undecided


def remove_index(folder: Location, dataset_id: str) -> None:
    """Remove all that is derived from the dataset, in its folder and in this user's cache."""
    for index in (folder / INDEX_FOLDER, user_cache() / Path(dataset_id).name):
        if isinstance(index, Path):
            shutil.rmtree(index, ignore_errors=True)  # a reader may be adding to it
            if any(path.is_file() for path in (*index.glob("*/*/*"), *index.glob(PATTERN))):
                shutil.rmtree(index)


def _finish(store: Store, journal: Journal) -> None:
    if journal.dropped:
        # A later commit may have given a binary's name to a new file.
        newest = read_newest(store.folder)
        doomed = set(journal.dropped) - {file.path for file in newest.meta.binary_files}
        store.delete(sorted(doomed))
        _undo_late_changes(store, newest.history.commit, doomed)
    if store.is_locked:
        store.delete(map(commit_name, journal.retired))
    else:
        # Without a lock the name must stay taken, or a slow writer could commit there again.
        store.each(lambda number: _retire(store, number), journal.retired)
    if journal.unindexed is not None:
        remove_index(store.folder, journal.unindexed)


def _retire(store: Store, number: int) -> None:
    if token := writer_of(store.folder, number):
        store.write(commit_name(number), token.encode())


def _undo_late_changes(store: Store, number: int, touched: Collection[str]) -> None:
    """Withdraw the binaries if we, overtaken by a later commit, have just spoilt one of its own."""
    if store.is_locked or not any("/" not in name for name in touched):
        return
    for _ in attempts():
        if read_newest(store.folder).history.commit == number:
            return
        published(store)
        stamp, root = root_stamp(store.folder), read_root(store.folder)
        if _are_whole(store, [file for file in root.meta.binary_files if file.path in touched]):
            return
        if store.replace_root(_withdrawn(root).encoded, stamp):
            return


def _withdrawn(commit: Commit) -> Commit:
    return Commit.of(commit.path, commit.meta.without_binaries(), commit.history)


def _are_whole(store: Store, files: list[DataFile]) -> bool:
    with suppress(FileNotFoundError):
        return all(store.each(lambda f: checksum(store.folder / f.path) == f.checksum, files))
    return False


def _advance_root(store: Store, commit: Commit, *, is_final: bool) -> bool:
    """Replace meta.json, but never by an earlier state. False if it has been published already."""
    number, failure = commit.history.commit, StoreError(f"{store.folder / META_NAME} is busy.")
    for _ in attempts():
        try:
            stamp = root_stamp(store.folder)  # first: with an outdated stamp, a write merely fails
            root = None if store.is_locked else _root(store)
            if root is not None and _rank(root) >= (number, is_final):
                return _rank(root) == (number, False)
            if store.replace_root(commit.encoded, stamp):
                return True
        except StoreError as error:
            failure = error
    raise failure


def _rank(root: Commit) -> tuple[int, bool]:
    return root.history.commit, root.is_published


def _root(store: Store) -> Commit | None:
    with suppress(NotFoundError):
        return read_root(store.folder)
    return None


def _read_journal(store: Store, own: str) -> Journal | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        stored = json.loads((store.folder / own / JOURNAL).read_bytes())
        return Journal(*(stored[item.name] for item in fields(Journal)))
    return None
