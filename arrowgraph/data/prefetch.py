"""Making batches on a thread while the caller trains on the ones before."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from arrowgraph.batching.transfer import record_stream

Value = TypeVar("Value")

_THREAD_NAME = "arrowgraph-prefetch"
_END: Any = object()


def prefetched(items: Iterator[Value], depth: int) -> Generator[Value, None, None]:
    """The same items, made up to `depth` ahead. An error is raised in its item's turn.

    Closing or dropping the generator ends the thread, after the item that it is making.
    """
    thread = ThreadPoolExecutor(1, _THREAD_NAME)
    if torch.cuda.is_initialized():  # a new thread's current device is GPU 0, not the caller's
        thread.submit(torch.cuda.set_device, torch.cuda.current_device())
    try:
        coming = deque(thread.submit(next, items, _END) for _ in range(depth))
        while (item := coming.popleft().result()) is not _END:
            coming.append(thread.submit(next, items, _END))
            yield item
    finally:
        # The garbage collector may close this on the very thread, which cannot wait for itself.
        elsewhere = not threading.current_thread().name.startswith(_THREAD_NAME)
        thread.shutdown(wait=elsewhere, cancel_futures=True)


def on_side_stream(items: Iterator[Value], device: torch.device) -> Iterator[Value]:
    """The same items, whose copies to a CUDA device do not queue behind the caller's kernels.

    Call it on the thread that will use the items, and iterate over it on another.
    """
    main, side = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)

    def make() -> Any:
        # Leaving the block goes back to the thread's own device, which would start GPU 0.
        torch.cuda.set_device(main.device)
        with torch.cuda.stream(side):
            item = next(items, _END)
        side.synchronize()
        record_stream(item, main)
        return item

    return iter(make, _END)
