"""Running long-lived loops side by side until Ctrl-C, SIGTERM, or the first of them ends."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import count
from threading import Event, Thread

Service = Callable[[Event], None]  # runs until the event is set

POLL_S = 0.25  # how long a service may block before it looks at the event again


def run_services(*services: Service) -> bool:
    """Whether a signal ended them. One that fails stops the others, and its error is raised."""
    stop, was_told = Event(), False
    running: list[Future[None]] = []
    with ThreadPoolExecutor(len(services)) as threads:
        try:
            interrupt_on_signals()
            running += (threads.submit(service, stop) for service in services)
            wait(running, return_when=FIRST_COMPLETED)
        except KeyboardInterrupt:
            was_told = True
        finally:
            stop.set()
    for each in running:
        each.result()
    return was_told


def interrupt_on_signals() -> None:
    """Only the first: make passes its own on, and a second would cut the stopping short."""
    heard = count()

    def interrupt(*_: object) -> None:
        if next(heard) == 0:
            raise KeyboardInterrupt

    for told in (signal.SIGINT, signal.SIGTERM):
        signal.signal(told, interrupt)


def die_with(parent: int) -> None:
    """For a forked process: one that outlived a killed parent would work or wait for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_S)
        os.kill(os.getpid(), signal.SIGKILL)

    Thread(target=watch, daemon=True).start()
