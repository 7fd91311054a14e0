"""Worker processes that run a decoder.

They are new interpreters. A fork could inherit a lock that a DuckDB or Arrow thread holds, and
`multiprocessing`'s other start methods run the user's script again.
"""

from __future__ import annotations

import io
import json
import linecache
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from types import CodeType
from typing import Any

import cloudpickle

from arrowgraph.exceptions import DecoderError, InputError
from arrowgraph.reading.decoding.batches import Batch, decode_batch
from arrowgraph.reading.records import RecordChunk

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[2]); "
    "from arrowgraph.reading.decoding.pool import serve; serve(int(sys.argv[1]))"
)
_LIFE_CHECK_SECONDS = 0.2


@dataclass(frozen=True)
class Decoded:
    chunk: RecordChunk
    seconds: float


@dataclass(frozen=True)
class Refusal:
    """Why this batch, and all after it, must be decoded in the main process."""

    reason: str


def serve(descriptor: int) -> None:
    """The first message is the job. Each later one is a batch, and gets one reply."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process hears it, and ends this one
    connection = Connection(descriptor)
    try:
        job = _Job(connection.recv_bytes())
        while True:
            reply = job.run(connection.recv_bytes())
            sys.stdout.flush()
            connection.send_bytes(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
    except (EOFError, ConnectionError):
        pass


class _Job:
    def __init__(self, message: bytes) -> None:
        self._refusal: Refusal | None = None
        try:
            decoder, self._skip_errors = pickle.loads(message)
            self._decoder = pickle.loads(decoder)
        except Exception as error:
            self._refusal = Refusal(f"another process could not load it ({error!r})")

    def run(self, message: bytes) -> Decoded | Refusal | InputError:
        if self._refusal:
            return self._refusal
        try:
            batch: Batch = pickle.loads(message)
        except Exception as error:
            return Refusal(f"another process could not load its records ({error!r})")
        start = time.perf_counter()
        try:
            chunk = decode_batch(self._decoder, batch, self._skip_errors)
        except InputError as error:
            return error
        return Decoded(chunk, time.perf_counter() - start)


class Pool:
    """`size` processes, each with its own copy of the pickled `decoder`."""

    def __init__(self, decoder: bytes, size: int, skip_errors: bool) -> None:
        job = pickle.dumps((decoder, skip_errors))
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="arrowgraph-decoder")
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        try:
            for _ in range(size):
                self._workers.append(_Worker(job))
                self._idle.put(self._workers[-1])
        except BaseException:
            self.close()
            raise

    def submit(self, batch: Batch) -> Future[Decoded | Refusal]:
        return self._threads.submit(self._decode, batch)

    def close(self) -> None:
        """End the workers now, whatever they are doing."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.process.wait()
            worker.connection.close()

    def _decode(self, batch: Batch) -> Decoded | Refusal:
        try:
            message = cloudpickle.dumps(batch)
        except Exception as error:
            return Refusal(f"its records cannot be pickled ({error})")
        worker = self._idle.get()
        try:
            reply: Decoded | Refusal | Exception = pickle.loads(worker.ask(message))
        except (EOFError, OSError):
            raise DecoderError(
                f"{batch.place}: the process that decoded them {worker.cause_of_death()}. "
                "Pass workers=1 to run the decoder in this process."
            ) from None
        finally:
            self._idle.put(worker)
        if isinstance(reply, Exception):
            raise reply
        return reply


class _Worker:
    def __init__(self, job: bytes) -> None:
        self._job = job
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            paths = json.dumps([path for path in sys.path if isinstance(path, str)])
            command = [sys.executable, "-P", "-c", _START, str(theirs.fileno()), paths]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )

    def ask(self, message: bytes) -> bytes:
        if self._job:
            self.connection.send_bytes(self._job)
            self._job = b""
        self.connection.send_bytes(message)
        # A child of the decoder may hold the connection open after the worker has died.
        while not self.connection.poll(_LIFE_CHECK_SECONDS):
            if self.process.poll() is not None:
                raise EOFError
        return self.connection.recv_bytes()

    def cause_of_death(self) -> str:
        try:
            status = self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"exited with status {status}"
        hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
        return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def pickled(decoder: Any) -> bytes:
    """The decoder with all that it reaches: its attributes, closures and a script's globals."""
    stream = io.BytesIO()
    _Pickler(stream).dump(decoder)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle drops the name of a function's file, which a worker's traceback needs."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        name = value.co_filename
        cell = None if os.path.exists(name) else "".join(linecache.getlines(name))
        return _rebuild_code, (*self.dispatch_table[CodeType](value), name, cell)


def _rebuild_code(
    make: Callable[..., CodeType], arguments: tuple[Any, ...], name: str, cell: str | None
) -> CodeType:
    """`cell` is the source of code that has no file, as in a notebook."""
    if cell:
        linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
    return make(*arguments).replace(co_filename=name)
