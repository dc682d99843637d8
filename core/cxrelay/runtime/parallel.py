"""Work on many films, in a process a core."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from cxrelay.errors import CxrelayError
from cxrelay.runtime.allocator import keep_freed_memory
from cxrelay.runtime.services import die_with

MAX_PROCESSES = 16  # each can hold a few copies of a large film
MAX_CHUNK = 8

_work: Callable[[Any], Any]  # in a forked process


def in_parallel[Item, Made](
    work: Callable[[Item], Made], items: Sequence[Item], *, streaming: bool = False
) -> Iterator[Made]:
    """In the items' order. The processes are forked, so each has its own copy of the models.

    With `streaming`, they work only a little ahead of the reader, as results can be large.
    """
    processes = min(len(items), os.process_cpu_count() or 1, MAX_PROCESSES)
    if processes < 2:
        yield from map(work, items)
        return
    fork = multiprocessing.get_context("fork")
    chunk = 1 if streaming else min(1 + len(items) // (100 * processes), MAX_CHUNK)
    ahead = 2 * processes if streaming else None
    with ProcessPoolExecutor(processes, fork, _begin, (work, os.getpid())) as pool:
        try:
            yield from pool.map(_do, items, chunksize=chunk, buffersize=ahead)
        except BrokenExecutor as error:
            raise CxrelayError(
                "A process was killed at its work, by a lack of memory or by a file that crashed "
                "its decoder. Try what has no result yet in smaller lots."
            ) from error


def _begin(work: Callable[[Any], Any], parent: int) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent takes Ctrl-C, and ends us
    die_with(parent)
    keep_freed_memory()


def _do(item: Any) -> Any:
    return _work(item)
