"""Each feature through the door that users take to it, at a usual size and at ten times that.

It has no rival. `ratio` is the worst of ten times the usual size's time, over the larger size's:
at 1 or more, nothing costs more for each film or case as they grow.
"""

import secrets
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx

from benchmarks.rig.clinic import Clinic, open_clinic, open_cloud
from benchmarks.rig.commands import run_cxrelay
from benchmarks.rig.figures import data_option, json_option, seconds, show
from benchmarks.rig.films import features_of, film, films, jpeg, large_dicom, write_films
from benchmarks.rig.seed import fleet_of, made_up_diagnosis, seed
from cxrelay.model.bundle import Bundle
from cxrelay.protocol.topics import Identity
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import cases, open_store
from cxrelay_cloud.worker.models import publish_at_start
from cxrelay_edge.capture.folder import WatchedFolder

RUNS = 5
SCALES = {"usual": 1, "tenfold": 10}
SMALL_FILMS, LARGE_FILMS, CASES, RESCORED, OLD_FILES = 100, 10, 10_000, 1000, 10_000
ON_CPU = ("--backend", "cpu")

Timings = Iterator[tuple[str, float]]


def typical(operation: Callable[[], object]) -> float:
    operation()
    return statistics.median(seconds(operation) for _ in range(RUNS))


def cold_starts(home: Path, small: bytes, large: bytes) -> Timings:
    (home / "small").write_bytes(small)
    (home / "large").write_bytes(large)
    with open_store(Settings(state=home / "cxrelay-state")):
        pass
    for name, arguments in {
        "help": ["--help"],
        "one_small_film": ["diagnose", "small", *ON_CPU],
        "one_large_film": ["diagnose", "large", *ON_CPU],
        "one_small_film_on_cosim": ["diagnose", "small"],
        "publish": ["publish", "default"],
        "install": ["install", "default"],
        "authority": ["authority", "localhost"],
    }.items():
        yield name, typical(partial(run_cxrelay, *arguments, folder=home))


def on_files(home: Path, scale: int, small: list[bytes], large: list[bytes]) -> Timings:
    write_films(home / "small" / "pneumonia", small, SMALL_FILMS * scale)
    write_films(home / "large", large, LARGE_FILMS * scale)
    for name, arguments in {
        "diagnose_small": ["diagnose", "small", *ON_CPU],
        "diagnose_large": ["diagnose", "large", *ON_CPU],
        "evaluate": ["evaluate", "default", "small"],
    }.items():
        yield name, seconds(partial(run_cxrelay, *arguments, folder=home))


def on_a_store(home: Path, scale: int, small: list[bytes]) -> Timings:
    run, fleet = partial(run_cxrelay, folder=home), fleet_of(100)
    settings = Settings(state=home / "cxrelay-state")
    with open_store(settings) as store:
        publish_at_start(store, settings)
        seed(store, CASES * scale, fleet)
        for kind in ("jsonl", "csv", "fhir"):
            yield f"export_{kind}", seconds(partial(run, "export", "--format", kind))
        # It reports that the seeded cases have no features.
        yield "backup", seconds(partial(run, "backup", "file", expected="is not whole"))
        yield "restore", seconds(partial(run, "restore", "file", "--state", "restored"))

        made_up = made_up_diagnosis(Bundle(), "0" * 32, "normal")
        earlier = replace(made_up, result=made_up.result.model_copy(update={"bundle": "earlier"}))
        messages = [each.pack() for each in features_of(small[:10])]
        for _ in range(RESCORED * scale // len(messages)):
            keys = (Identity(fleet[0], secrets.token_hex(16)) for _ in messages)
            cases.add(
                store, [cases.NewCase(*each, earlier) for each in zip(keys, messages, strict=True)]
            )
        yield "rescore", seconds(partial(run, "rescore"))


def in_a_clinic(clinic: Clinic, scale: int, large: list[bytes]) -> Timings:
    """From the first film's arrival to the last one's final result."""

    def by_folder(contents: dict[str, bytes]) -> None:
        for name, content in contents.items():
            clinic.drop(name, content)
        clinic.wait_for_all(list(contents))

    numbers = range(SMALL_FILMS * scale, 2 * SMALL_FILMS * scale)
    small = {str(number): jpeg(film(number, 224)) for number in numbers}
    yield "folder_small", seconds(partial(by_folder, small))
    with httpx.Client(trust_env=False) as browser:
        yield "clinic_page", typical(lambda: browser.get(clinic.page).raise_for_status())
    yield "dicom_port_large", clinic.seconds_to_results(large, LARGE_FILMS * scale)


def scan(home: Path, scale: int) -> Timings:
    """One look at a watched folder whose files are all done."""
    write_films(home, [b""] * 100, OLD_FILES * scale)
    folder = WatchedFolder(home, results=home / "results", state=home / "state", taken={})
    folder.taken = {each.name: each.signature for each in folder.arrivals()}
    yield "folder_scan", typical(folder.arrivals)


@click.command(help=__doc__)
@json_option
@data_option
def main(as_json: bool, data: Path | None) -> None:
    small = films(data, 10 * SMALL_FILMS)
    large = [large_dicom(number) for number in range(LARGE_FILMS)]
    figures: dict[str, float] = {}

    def take(suffix: str, timings: Callable[[Path], Timings]) -> None:
        with TemporaryDirectory() as home:
            for name, value in timings(Path(home)):
                click.echo(f"{name}{suffix}: {value:.3f}", err=True)
                figures[f"{name}{suffix}"] = value

    take("_s", partial(cold_starts, small=small[0], large=large[1]))
    for size, scale in SCALES.items():
        take(f"_{size}_s", partial(on_files, scale=scale, small=small, large=large))
        take(f"_{size}_s", partial(on_a_store, scale=scale, small=small))
        take(f"_{size}_s", partial(scan, scale=scale))
        with open_cloud() as broker, open_clinic(broker) as clinic:
            figures |= {
                f"{name}_{size}_s": each for name, each in in_a_clinic(clinic, scale, large)
            }
    ratio = min(
        10 * figures[name.replace("_tenfold_", "_usual_")] / value
        for name, value in figures.items()
        if "_tenfold_" in name
    )
    show(figures | {"ratio": ratio}, as_json)


if __name__ == "__main__":
    main()
