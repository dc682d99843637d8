"""`cxrelay worker`: a pool of one process for each core, all in one shared subscription."""

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import threading
from collections.abc import Sequence
from functools import partial
from multiprocessing.process import BaseProcess
from threading import Event

from cxrelay.errors import CxrelayError
from cxrelay.network.connection import tls_context
from cxrelay.network.web import WebServer, listen
from cxrelay.runtime.services import POLL_S, die_with, run_services
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import bundles, open_store
from cxrelay_cloud.worker import metrics
from cxrelay_cloud.worker.loop import open_worker
from cxrelay_cloud.worker.models import publish_at_start

log = logging.getLogger(__name__)

USUAL_METRICS_PORT = 9464


def run_pool(settings: Settings) -> None:
    tls_context(settings.broker)  # a fault in the settings is said once, and not by each
    with open_store(settings, wait=True) as store:
        publish_at_start(store, settings)
        log.info("Storing cases in %s.", store.database)
        log.info("Serving %s.", ", ".join(bundles.served(store).general.values()))
    # Only now, or a health check would hang for as long as the store is away.
    with listen("metrics", settings.metrics, USUAL_METRICS_PORT) as listener:
        # No thread or connection is open here, so forking is safe, and shares the libraries.
        fork = multiprocessing.get_context("fork")
        pool = [
            fork.Process(target=_work, args=(settings, listener, os.getpid()))
            for _ in range(settings.processes or os.process_cpu_count() or 1)
        ]
        for process in pool:
            process.start()
        try:
            with open_store(settings, wait=True) as store:
                server = WebServer(metrics.endpoints(store), listener)
                log.info("%d processes work. Health: %shealthz", len(pool), server.url)
                was_told = run_services(partial(_until_one_ends, pool), server.run)
        finally:
            for process in pool:
                process.terminate()
            for process in pool:
                process.join()
    if not was_told and any(process.exitcode for process in pool):
        raise CxrelayError("A worker's process failed, so the rest have stopped. Start it again.")


def _until_one_ends(pool: Sequence[BaseProcess], stop: Event) -> None:
    ends = [process.sentinel for process in pool]
    while not stop.is_set() and not multiprocessing.connection.wait(ends, POLL_S):
        pass


def _work(settings: Settings, listener: socket.socket, parent: int) -> None:
    listener.close()
    die_with(parent)
    stop = Event()
    with (
        open_store(settings, wait=True) as store,
        open_worker(settings.broker, store) as worker,
    ):
        # Ctrl-C and systemd signal every process, and then the parent does: each means "finish".
        # A handler may interrupt the holder of the event's lock, so another thread sets it.
        for told in (signal.SIGINT, signal.SIGTERM):
            signal.signal(told, lambda *_: threading.Thread(target=stop.set).start())
        worker.run(stop)
