"""Submits films to a running relay, and prints their results."""

import shutil
from pathlib import Path
from threading import Event

import click

from cxrelay.imaging.folders import is_clutter
from cxrelay.result import Result
from cxrelay.runtime.files import exists
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import Settings
from cxrelay_edge.results.files import result_path
from cxrelay_local.diagnose import describe

SAMPLE_NOTE = (
    "The samples are real films from the pydicom-data package. RG1 is a chest with masses. The "
    "model may not give them their right name: what matters is that the film reaches a "
    "clinician. RG3 is a leg, which the device refuses before anything is sent."
)


def submit(films: list[Path], settings: Settings) -> dict[Path, Path]:
    """Copy the films into the watched folder. Gives where each one's result will be."""
    results = {}
    for number, film in enumerate(films, 1):
        name = film.name
        # The watcher skips what looks like clutter, but a file that is asked for gets its answer.
        if exists(settings.watch / name) or is_clutter(name):
            name = f"film-{number}"
        shutil.copyfile(film, settings.watch / name)
        results[film] = result_path(settings.results, name)
    return results


def print_results(results: dict[Path, Path], stop: Event) -> None:
    for film, path in results.items():
        while not (result := _final(path)):
            if stop.wait(POLL_S):
                return
        click.echo(describe(film.name, result))


def _final(path: Path) -> Result | None:
    result = Result.model_validate_json(path.read_bytes()) if exists(path) else None
    return None if result and result.provisional else result
