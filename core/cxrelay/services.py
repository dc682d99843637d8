"""Running long-lived loops side by side until Ctrl-C, SIGTERM, or the first of them ends."""

import signal
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from threading import Event

Service = Callable[[Event], None]  # runs until the event is set

POLL_S = 0.25  # how long a service may block before it looks at the event again


def run_services(*services: Service) -> bool:
    """Whether a signal ended them. One that fails stops the others, and its error is raised."""
    stop = Event()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ThreadPoolExecutor(len(services)) as threads:
        running = [threads.submit(service, stop) for service in services]
        try:
            wait(running, return_when=FIRST_COMPLETED)
            was_told = False
        except KeyboardInterrupt:
            was_told = True
        finally:
            stop.set()
    for service in running:
        service.result()
    return was_told
