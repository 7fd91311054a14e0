"""Worker processes that run a decoder.

They are new interpreters. A fork could inherit a lock that a DuckDB or Arrow thread holds, and
`multiprocessing`'s other start methods run the user's script again.
"""

from __future__ import annotations

import json
import multiprocessing
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

import cloudpickle

from arrowgraph.exceptions import DecoderError
from arrowgraph.reading.decoding.batches import Batch
from arrowgraph.reading.decoding.worker import Decoded, Refusal

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[2]); "
    "from arrowgraph.reading.decoding.worker import serve; serve(int(sys.argv[1]))"
)
_LIFE_CHECK_SECONDS = 0.2


class Pool:
    """`size` processes, each with its own copy of the pickled `decoder`."""

    def __init__(self, decoder: bytes, size: int, skip_errors: bool, watch_state: bool) -> None:
        job = pickle.dumps((decoder, skip_errors, watch_state))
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
