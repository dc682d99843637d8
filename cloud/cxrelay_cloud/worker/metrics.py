"""What a worker counts, and the `/metrics` and `/healthz` that add up all its processes."""

import time

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from cxrelay.network.link import Link
from cxrelay_cloud.store import Store
from cxrelay_cloud.worker.fleet_metrics import FleetCollector

STUCK_S = 120

MESSAGES = Counter("cxrelay_messages", "Taken from devices.", ["kind"])
REPLIES = Counter("cxrelay_replies", "Sent to devices.", ["status"])
MALFORMED = Counter("cxrelay_refused", "Messages that were malformed, or of an erased case.")
DROPPED = Counter("cxrelay_dropped", "Messages that found the queue full.")
BATCH_SECONDS = Histogram("cxrelay_batch_seconds", "From taking a batch to its last reply.")
QUEUED = Gauge("cxrelay_queued_bytes", "Of messages that wait.", multiprocess_mode="sum")
WORKS = Gauge("cxrelay_works", "1 if every process can use it.", ["part"], multiprocess_mode="min")
STEPPED = Gauge(
    "cxrelay_last_step_timestamp_seconds",
    "Of the slowest process.",
    ["part"],
    multiprocess_mode="min",
)


def note_step(link: Link, *, has_store: bool) -> None:
    WORKS.labels("broker").set(link.ready.is_set())
    WORKS.labels("store").set(has_store)
    STEPPED.labels("loop").set_to_current_time()
    QUEUED.set(link.inbox.size)
    DROPPED.inc(link.inbox.take_dropped())


def endpoints(store: Store) -> Starlette:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]

    def metrics(_: Request) -> Response:
        text = generate_latest(registry) + generate_latest(FleetCollector(store))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    def health(_: Request) -> Response:
        parts = {
            part: registry.get_sample_value("cxrelay_works", {"part": part}) == 1
            for part in ("broker", "store")
        }
        stepped = registry.get_sample_value("cxrelay_last_step_timestamp_seconds", {"part": "loop"})
        parts["loop"] = time.time() - (stepped or 0) < STUCK_S
        return JSONResponse(parts, 200 if all(parts.values()) else 503)

    return Starlette(routes=[Route("/metrics", metrics), Route("/healthz", health)])
