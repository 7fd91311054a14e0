"""Running a conversion's tasks on a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from arrowgraph._optional import require
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, WriteError


@contextmanager
def connected(executor: Any, scratch: Path) -> Iterator[Any]:
    """The client that `executor` is, or one for that scheduler address; None for None."""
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
        if not client.submit(os.path.isdir, str(scratch), pure=False).result():
            raise ArgumentError(
                f"The cluster's workers cannot see {scratch}. Sources and destination (for a URI: "
                "TMPDIR) must be on storage that all machines mount under the same path."
            )
        yield client
    finally:
        if client is not executor:
            client.close()


def cluster_map(client: Any, task: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """The results in order. Dask runs the tasks of a worker that dies again elsewhere."""
    from distributed import KilledWorker

    # In a closure, the task is sent as one pickle; Dask would otherwise walk its arguments.
    waiting = [client.submit(lambda item=item: task(item), pure=False) for item in items][::-1]
    try:
        while waiting:
            # Dropped at once, or Dask would run it again if its worker died later.
            yield waiting.pop().result()
    except (KilledWorker, ConnectionError) as error:
        raise WriteError(
            f"The cluster failed, and nothing was committed: {error} If workers ran out of "
            "memory, lower --memory-limit (memory_limit=)."
        ) from error
    finally:
        client.cancel(waiting)
