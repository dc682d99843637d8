"""The dashboard over 100,000 cases: its pages, its liveness, and what its streams cost a worker.

`ratio` is a worker's pace with 50 live worklists open, over its pace with none.
"""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event

import click
import httpx
from playwright.sync_api import sync_playwright

from benchmarks.rig.clinic import open_clinic
from benchmarks.rig.cloud import Cloud, Service, open_real_cloud
from benchmarks.rig.figures import cpu_seconds, data_option, json_option, show
from benchmarks.rig.films import features_of, film, films, jpeg
from benchmarks.rig.seed import fleet_of, seed
from benchmarks.rig.servers import QUIET_CHROMIUM, program, wait_for
from benchmarks.rig.simulated_fleet import SimulatedFleet
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import Store, open_store
from cxrelay_cloud.store.clinical import worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose, Role
from cxrelay_cloud.worker.models import publish_at_start

FLEET = fleet_of(1000)
BROWSERS, SENT_CASES, TURNS, RUNS = 50, 1500, 3, 5
NEXT_ROW = """(count) => new Promise((seen) => setInterval(() => {
    if (document.querySelectorAll("[data-row]").length >= count) seen(Date.now());
}, 5))"""


def paths(count: int) -> dict[str, str]:
    long_ago = datetime.now(UTC).date() - timedelta(70)
    return {
        "worklist": "",
        "worklist_halfway": f"?state=all&after={count // 2}",
        "worklist_of_no_match": "?state=all&finding=@review",
        "worklist_by_finding": "?state=reviewed&finding=covid",
        "worklist_by_date": f"?state=open&finding=@none&until={long_ago}",
        "worklist_by_code": "?code=3F9A",
        "case": f"cases/{count // 2}",
        "fleet": "fleet",
        "programme": "programme",
        "programme_of_a_year": "programme?weeks=52",
        "audit": "audit?actor=nobody",
        "users": "users",
        "api_cases": "api/cases",
    }


def entry(store: Store, url: str, name: str, sites: frozenset[str] | None = None) -> str:
    user = accounts.named(store, name) or accounts.add(store, "benchmark", name, Role.ADMIN, sites)
    return f"{url}enter/{accounts.issue(store, user, Purpose.ENTRY)}"


def logged_in(url: str, link: str) -> httpx.Client:
    client = httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60)
    client.get(link)
    return client


def page_times(store: Store, url: str, count: int) -> dict[str, float]:
    """For each page the slower of two users: one of every site, and one of twenty."""
    twenty = frozenset(address.site for address in FLEET[:40])
    clients = [
        logged_in(url, entry(store, url, name, sites))
        for name, sites in {"all": None, "some": twenty}.items()
    ]
    return {
        f"{name}_ms": max(
            statistics.median(
                1000 * client.get(path).raise_for_status().elapsed.total_seconds()
                for _ in range(RUNS)
            )
            for client in (clients[:1] if name == "case" else clients)
        )
        for name, path in paths(count).items()
    }


@contextmanager
def watching(store: Store, url: str) -> Iterator[list[str]]:
    """Each does as a page does: it holds a stream, and fetches the worklist at every event."""

    def watch(client: httpx.Client) -> None:
        with client.stream("GET", "events") as stream:
            for line in stream.iter_lines():
                if stop.is_set():
                    return
                if line == "data: live":
                    looks.append(client.get("").raise_for_status().reason_phrase)

    stop, looks = Event(), list[str]()
    with ThreadPoolExecutor(BROWSERS) as threads:
        browsers = [
            threads.submit(watch, logged_in(url, entry(store, url, "all"))) for _ in range(BROWSERS)
        ]
        wait_for(lambda: len(looks) >= BROWSERS)
        try:
            yield looks
        finally:
            stop.set()
    for browser in browsers:
        browser.result()


def cost_of_streams(
    cloud: Cloud, store: Store, dashboard: Service, data: Path | None
) -> dict[str, float]:
    worker = cloud.start_and_wait("worker")
    fleet = SimulatedFleet(cloud, FLEET[:64], features_of(films(data)))
    fleet.saturate(128)

    def pace() -> tuple[float, float, float]:
        started = time.monotonic()
        spent = [cpu_seconds(each.processes) for each in (worker, dashboard)]
        fleet.saturate(SENT_CASES)
        seconds = time.monotonic() - started
        working, serving = (
            cpu_seconds(each.processes) - before
            for each, before in zip((worker, dashboard), spent, strict=True)
        )
        return SENT_CASES / seconds, 1000 * working / SENT_CASES, serving / seconds

    found: dict[str, list[tuple[float, float, float]]] = {"unwatched": [], "watched": []}
    for _ in range(TURNS):
        found["unwatched"].append(pace())
        with watching(store, dashboard.url):
            found["watched"].append(pace())
    names = "studies_a_second", "worker_ms", "dashboard_cores"
    return {
        f"{state}_{name}": statistics.median(values)
        for state, turns in found.items()
        for name, values in zip(names, zip(*turns, strict=True), strict=True)
    }


def time_to_screen(cloud: Cloud, store: Store, url: str) -> dict[str, float]:
    """From when a real device's film is stored until Chromium has its row."""
    delays = []
    with sync_playwright() as playwright, open_clinic(cloud.client("local/clinic")) as clinic:
        page = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_CHROMIUM
        ).new_page()
        page.goto(entry(store, url, "local", frozenset({"local"})))
        for number in range(2 * RUNS):
            clinic.drop(str(number), jpeg(film(number, 224)))
            seen_at = page.evaluate(NEXT_ROW, number + 2) / 1000
            (newest,) = worklist.page(store, frozenset({"local"}), Filter(), 1, None)
            delays.append(seen_at - newest.received_at.timestamp())
    return {"to_screen_median_s": statistics.median(delays), "to_screen_longest_s": max(delays)}


@click.command(help=__doc__)
@json_option
@click.option("--cases", "count", type=click.IntRange(1000), default=100_000, show_default=True)
@data_option
def main(as_json: bool, count: int, data: Path | None) -> None:
    figures: dict[str, float] = {}
    with open_real_cloud() as cloud:
        for kind, settings in {
            "sqlite": Settings(state=cloud.home / "state"),
            "postgres": cloud.settings,
        }.items():
            with open_store(settings) as store:
                publish_at_start(store, settings)
                seed(store, count, FLEET)
                dashboard = cloud.start_and_wait("dashboard", settings)
                figures |= {
                    f"{kind}_{name}": ms
                    for name, ms in page_times(store, dashboard.url, count).items()
                }
                if settings is cloud.settings:
                    figures["slowest_page_ms"] = max(figures.values())
                    figures |= cost_of_streams(cloud, store, dashboard, data)
                    figures |= time_to_screen(cloud, store, dashboard.url)
                dashboard.kill()
    show(
        figures
        | {"ratio": figures["watched_studies_a_second"] / figures["unwatched_studies_a_second"]},
        as_json,
    )


if __name__ == "__main__":
    main()
