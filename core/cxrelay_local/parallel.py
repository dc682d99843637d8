"""Work on many films, on a thread a core."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import TypeVar

from cxrelay.bundle import Bundle
from cxrelay_edge.encoder import Encoder, open_encoder

MAX_THREADS = 4  # a quarter of the work holds the interpreter lock, so more would only wait

Item = TypeVar("Item")
Made = TypeVar("Made")


def in_parallel(
    new_worker: Callable[[Encoder], Callable[[Item], Made]],
    items: Sequence[Item],
    bundle: Bundle,
    backend: str,
    serial_port: str | None = None,
) -> Iterator[Made]:
    """In the items' order. No two threads share a worker, or its models, at one time."""
    idle: SimpleQueue[Callable[[Item], Made]] = SimpleQueue()

    def work(item: Item) -> Made:
        worker = idle.get()
        try:
            return worker(item)
        finally:
            idle.put(worker)

    threads = min(len(items), os.cpu_count() or 1, 1 if backend == "fpga" else MAX_THREADS)
    with ExitStack() as stack:
        for _ in range(threads):
            idle.put(new_worker(stack.enter_context(open_encoder(bundle, backend, serial_port))))
        yield from stack.enter_context(ThreadPoolExecutor(threads)).map(work, items)
