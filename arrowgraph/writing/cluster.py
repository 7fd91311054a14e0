"""Running a conversion's tasks on a Dask cluster."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from arrowgraph._optional import require
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, WriteError

# Enough for a worker to be restarted, or for a cluster that scales with its load to start one.
_SECONDS_WITHOUT_WORKERS = 30
_SECONDS_BETWEEN_LOOKS = 2


@contextmanager
def connected(
    executor: Any, scratch: Path, notify: Callable[[str], None]
) -> Iterator[Cluster | None]:
    """The cluster of a client or of a scheduler's address; None for None."""
    if executor is None:
        yield None
        return
    distributed = require("distributed", "A conversion on a cluster", "'dask[distributed]'")
    if not isinstance(executor, str | distributed.Client):
        raise ArgumentTypeError(f"executor must be a Dask Client or an address, not {executor!r}.")
    try:
        client = (
            distributed.Client(executor, set_as_default=False)
            if isinstance(executor, str)
            else executor
        )
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot reach the Dask scheduler at {executor}: {error}") from None
    try:
        cluster = Cluster(client, notify)
        if not all(cluster.map(os.path.isdir, [str(scratch)])):
            raise ArgumentError(
                f"The cluster's workers cannot see {scratch}. Sources and destination (for a URI: "
                "TMPDIR) must be on storage that all machines mount under the same path."
            )
        yield cluster
    finally:
        if client is not executor:
            client.close()


class Cluster:
    def __init__(self, client: Any, notify: Callable[[str], None]) -> None:
        self._client, self._notify = client, notify

    def map(self, task: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """The results in order. Dask runs the tasks of a worker that dies again elsewhere."""
        with _talking():
            # In a closure, the task is sent as one pickle; Dask would otherwise walk its arguments.
            waiting = [self._client.submit(lambda i=item: task(i), pure=False) for item in items]
        waiting.reverse()
        try:
            while waiting:
                # Dropped at once, or Dask would run it again if its worker died later.
                yield self._result(waiting.pop())
        finally:
            if self._client.status == "running":
                with suppress(WriteError), _talking():
                    self._client.cancel(waiting)

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker

        last_worker = time.monotonic()
        with _talking():
            while True:
                with suppress(TimeoutError):
                    if (error := future.exception(_SECONDS_BETWEEN_LOOKS)) is None:
                        return future.result()
                    break
                if self._client.nthreads():
                    last_worker = time.monotonic()
                    continue
                self._notify("The Dask cluster has no workers. Waiting for one.")
                if time.monotonic() - last_worker > _SECONDS_WITHOUT_WORKERS:
                    raise WriteError(
                        f"The Dask cluster has had no workers for {_SECONDS_WITHOUT_WORKERS} "
                        "seconds, so nothing was committed. Start some with `dask worker ADDRESS`, "
                        "or wait for them first with client.wait_for_workers(1)."
                    )
        if isinstance(error, KilledWorker):
            raise WriteError(
                f"The cluster failed, and nothing was committed: {error} If workers ran out of "
                "memory, lower --memory-limit (memory_limit=)."
            ) from error
        raise error


@contextmanager
def _talking() -> Iterator[None]:
    """Around calls to the scheduler, but not around a task's own error."""
    from distributed.client import ClosedClientError

    try:
        yield
    except WriteError:
        raise
    except (OSError, RuntimeError, CancelledError, ClosedClientError) as error:
        raise WriteError(
            f"The connection to the Dask scheduler was lost ({type(error).__name__}), and nothing "
            "was committed. Check that the scheduler runs, then convert again."
        ) from error
