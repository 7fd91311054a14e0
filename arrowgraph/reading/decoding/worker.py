"""The program of a worker process: it decodes the batches that arrive on a connection."""

from __future__ import annotations

import pickle
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

from arrowgraph.exceptions import InputError
from arrowgraph.reading.decoding.batches import Batch, decode_batch
from arrowgraph.reading.decoding.pickling import pickled
from arrowgraph.reading.records import RecordChunk


@dataclass(frozen=True)
class Decoded:
    chunk: RecordChunk
    seconds: float


@dataclass(frozen=True)
class Refusal:
    """Why this batch, and all after it, must be decoded in the main process."""

    reason: str


KEEPS_STATE = Refusal(
    "it changes as it runs, and each process would see only some of the records "
    "(if that does no harm, set workers)"
)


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
        self._state: bytes | None = None
        try:
            decoder, self._skip_errors, watch_state = pickle.loads(message)
            self._decoder = pickle.loads(decoder)
            self._state = pickled(self._decoder) if watch_state else None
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
        seconds = time.perf_counter() - start
        return KEEPS_STATE if self._has_changed() else Decoded(chunk, seconds)

    def _has_changed(self) -> bool:
        if self._state is None:
            return False
        try:
            return pickled(self._decoder) != self._state
        except Exception:
            return True
