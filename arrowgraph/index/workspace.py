"""A process's own folder in an index: what it is building, and a note of what it is reading.

Nobody removes either while the process lives. On its host, a lock tells whether it does. Locks may
not reach other hosts, so those go by when it was last touched: a build does that as it goes, and
a reader at each pass.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import time
import uuid
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import xxhash

FOLDER = "work"
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600
_BUILD_ABANDONED_AFTER_SECONDS = 3600
_LOCK, READING = "lock", ".reading"

_workspaces: weakref.WeakValueDictionary[tuple[Path, int], Workspace]
_workspaces = weakref.WeakValueDictionary()


class Workspace:
    """It goes with the last graph that uses it."""

    def __init__(self, index: Path) -> None:
        self.path = index / FOLDER / f"{_host()}-{uuid.uuid4().hex}"
        # Locked under another name first, or a sweep could take it for abandoned.
        staged = self.path.with_suffix(f".{os.getpid()}")
        staged.mkdir(parents=True)
        try:
            lock = os.open(staged / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, lock)
            with suppress(OSError):  # a file system without locks
                fcntl.flock(lock, fcntl.LOCK_SH)
            os.rename(staged, self.path)
        except OSError:
            shutil.rmtree(staged, ignore_errors=True)
            raise
        self._on_release(self, shutil.rmtree, self.path, True)

    @classmethod
    def of(cls, index: Path) -> Workspace:
        workspace = _workspaces.get((index, os.getpid()))
        if workspace is None or not workspace.path.exists():  # the index may have been deleted
            workspace = _workspaces[index, os.getpid()] = cls(index)
        workspace.touch()
        return workspace

    def touch(self) -> None:
        os.utime(self.path)

    def new_path(self, suffix: str = "") -> Path:
        return self.path / f"{uuid.uuid4().hex}{suffix}"

    def keep_for(self, owner: object, path: Path) -> None:
        """Remove the file `path` when `owner` goes. Until then this workspace stays."""
        self._on_release(owner, lambda workspace: path.unlink(missing_ok=True), self)

    def note_reading(self, owner: object, segments: Iterable[str]) -> None:
        path = self.new_path(READING)
        self.keep_for(owner, path)
        path.write_text(" ".join(segments))

    @staticmethod
    def _on_release(owner: object, action: Callable[..., Any], *arguments: Any) -> None:
        def release(process: int) -> None:
            if process == os.getpid():  # a forked worker leaves its parent's files alone
                with suppress(OSError):
                    action(*arguments)

        weakref.finalize(owner, release, os.getpid())


def sweep_workspaces(index: Path, own: Path | None) -> set[str]:
    """Remove the abandoned ones. Returns the segments that other processes are reading."""
    reading = set()
    for folder in (index / FOLDER).glob("*"):
        if folder == own:
            continue
        if _is_abandoned(folder, _ABANDONED_AFTER_SECONDS):
            shutil.rmtree(folder, ignore_errors=True)
        elif _is_abandoned(folder, _BUILD_ABANDONED_AFTER_SECONDS):
            for draft in list(filter(Path.is_dir, folder.glob("*"))):
                shutil.rmtree(draft, ignore_errors=True)
        for note in folder.glob(f"*{READING}"):
            with suppress(OSError):
                reading.update(note.read_text().split())
    return reading


def _is_abandoned(folder: Path, seconds: int) -> bool:
    try:
        age = time.time() - folder.stat().st_mtime
        if not folder.name.startswith(_host()) and age < seconds:
            return False
        if folder.suffix[1:].isdigit():  # that process is making it, or was killed doing so
            return not psutil.pid_exists(int(folder.suffix[1:]))
        with suppress(FileNotFoundError), open(folder / _LOCK, "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _host() -> str:
    return xxhash.xxh3_64_hexdigest(socket.gethostname().encode())
