"""Which bundle a device runs. Installing keeps the one before, to roll back to."""

import shutil
from pathlib import Path
from threading import Event
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import DEFAULT_BUNDLE, Bundle
from cxrelay.model.bundle_copy import checked_files, copy_bundle
from cxrelay.runtime.files import is_folder, make_folder, write_durably
from cxrelay.settings.schema import Settings

FOLDER = ".bundles"  # hidden, so that a watched folder that holds the state folder skips it
LOOK_S = 1.0


class Choice(BaseModel):
    format: Literal[1] = 1
    current: str
    previous: str


def with_installed_bundle(settings: Settings) -> Settings:
    if _is_pinned(settings) or not (choice := _choice(settings)):
        return settings
    return settings.model_copy(update={"bundle": settings.state / FOLDER / choice.current})


def until_bundle_changes(settings: Settings, running: Path, stop: Event) -> None:
    while not stop.wait(LOOK_S) and with_installed_bundle(settings).bundle == running:
        pass


def install(settings: Settings, bundle: Bundle) -> Choice:
    with _lock(settings):
        home, choice = settings.state / FOLDER, _choice(settings)
        if not choice:  # an upgrade may change the shipped bundle, so keep this one of it
            shipped = Bundle(DEFAULT_BUNDLE)
            copy_bundle(shipped, home / shipped.id)
            choice = Choice(current=shipped.id, previous=shipped.id)
        copy_bundle(bundle, home / bundle.id)
        if bundle.id != choice.current:
            choice = Choice(current=bundle.id, previous=choice.current)
        _choose(settings, choice)
        for folder in home.iterdir():
            if is_folder(folder) and folder.name not in (choice.current, choice.previous):
                shutil.rmtree(folder)
        return choice


def roll_back(settings: Settings) -> Choice:
    with _lock(settings):
        if not (choice := _choice(settings)) or choice.previous == choice.current:
            raise CxrelayError(f"{settings.state} holds no earlier bundle to roll back to.")
        list(checked_files(Bundle(settings.state / FOLDER / choice.previous)))
        choice = Choice(current=choice.previous, previous=choice.current)
        _choose(settings, choice)
        return choice


def _is_pinned(settings: Settings) -> bool:
    return "bundle" in settings.model_fields_set


def _lock(settings: Settings) -> FileLock:
    if _is_pinned(settings):
        raise CxrelayError(
            f"The settings hold this device to the bundle in {settings.bundle}. "
            "Remove `bundle` from them, and restart the device."
        )
    make_folder(settings.state, private=True)
    make_folder(settings.state / FOLDER)
    return FileLock(settings.state / FOLDER / "lock")


def _record(settings: Settings) -> Path:
    return settings.state / FOLDER / "installed.json"


def _choose(settings: Settings, choice: Choice) -> None:
    write_durably(_record(settings), choice.model_dump_json().encode())


def _choice(settings: Settings) -> Choice | None:
    try:
        return Choice.model_validate_json(_record(settings).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except (OSError, ValidationError) as error:
        raise CxrelayError(f"{_record(settings)} cannot be read: {error}") from error
