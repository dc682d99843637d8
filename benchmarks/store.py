"""Storing a case and listing a page, with a million cases stored and with ten thousand.

`growth` is the larger store's time over the smaller's, and `ratio` is 1 over the worst of those.
"""

import os
import secrets
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.rig.figures import json_option, seconds, show
from benchmarks.rig.seed import fleet_of, made_up_diagnosis, seed
from benchmarks.rig.servers import Postgres
from cxrelay.model.bundle import Bundle
from cxrelay.protocol.topics import Identity
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import Store, cases, open_store
from cxrelay_cloud.store.cases import NewCase
from cxrelay_cloud.store.clinical import worklist
from cxrelay_cloud.store.clinical.worklist import Filter

SMALL, TURNS = 10_000, 200
FLEET = fleet_of(100)  # so that even the small store has a full page for one site


def operations(store: Store, count: int) -> dict[str, Callable[[], object]]:
    diagnosis = made_up_diagnosis(Bundle(), "0" * 32, "tuberculosis")
    one_site = frozenset({FLEET[0].site})

    def add() -> None:
        identity = Identity(FLEET[-1], secrets.token_hex(16))
        cases.find(store, [identity])
        cases.add(store, [NewCase(identity, bytes(450), diagnosis)])

    def page(
        wanted: Filter, sites: frozenset[str] | None = None, after: int | None = None
    ) -> object:
        return worklist.page(store, sites, wanted, 50, after), worklist.waiting(store, sites)

    return {
        "store": add,
        "worklist": lambda: page(Filter(state="open")),
        "one_site": lambda: page(Filter(state="open"), one_site),
        "halfway": lambda: page(Filter(), after=count // 2),
        "reviewed": lambda: page(Filter(state="reviewed")),
        "code": lambda: page(Filter(code=secrets.token_hex(4)), one_site),
    }


def compare(stores: dict[int, Store]) -> Iterator[tuple[str, float]]:
    """The two sizes take turns."""
    small, large = (operations(store, count) for count, store in stores.items())
    for name in small:
        pairs = [(seconds(small[name]), seconds(large[name])) for _ in range(TURNS)]
        few, many = (1000 * statistics.median(each) for each in zip(*pairs, strict=True))
        yield from {
            f"{name}_small_ms": few,
            f"{name}_large_ms": many,
            f"{name}_growth": many / few,
        }.items()


@contextmanager
def seeded(count: int, database: str | None) -> Iterator[Store]:
    with (
        TemporaryDirectory() as state,
        open_store(Settings.model_validate({"state": Path(state), "database": database})) as store,
    ):
        seed(store, count, FLEET)
        os.sync()  # or the timed writes would wait behind these
        yield store


@click.command(help=__doc__)
@json_option
@click.option("--cases", "large", type=click.IntRange(SMALL + 1), default=10**6, show_default=True)
def main(as_json: bool, large: int) -> None:
    figures: dict[str, float] = {}
    with Postgres() as postgres:
        for kind in ("sqlite", "postgres"):
            with ExitStack() as stack:
                stores = {
                    count: stack.enter_context(
                        seeded(count, postgres.new_database() if kind == "postgres" else None)
                    )
                    for count in (SMALL, large)
                }
                figures |= {f"{kind}_{name}": value for name, value in compare(stores)}
                with stores[large].reading() as db:
                    if kind == "postgres":
                        size = db.exec_driver_sql("SELECT pg_database_size(current_database())")
                        figures["postgres_bytes_a_case"] = size.scalar_one() / large
    worst = max(value for name, value in figures.items() if name.endswith("growth"))
    show(figures | {"ratio": 1 / worst}, as_json)


if __name__ == "__main__":
    main()
