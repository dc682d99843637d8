"""Which bundle a device runs. Installing keeps the one before, to roll back to."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import DEFAULT_BUNDLE, Bundle
from cxrelay.model.bundle_copy import device_files
from cxrelay.runtime.files import is_folder, make_folder, write_durably
from cxrelay.settings.schema import Settings

FOLDER = ".bundles"  # hidden, so that a watched folder that holds the state folder skips it

Trial = Callable[[Bundle], None]  # given a bundle in its place; if it raises, nothing changes


class Installed(BaseModel):
    format: Literal[1] = 1
    current: str
    previous: str


def with_installed_bundle(settings: Settings) -> Settings:
    if _is_pinned(settings) or not (installed := _read_record(settings)):
        return settings
    return settings.model_copy(update={"bundle": settings.state / FOLDER / installed.current})


def folders(settings: Settings) -> list[Path]:
    installed = _read_record(settings)
    ids = {installed.current, installed.previous} if installed else ()
    return [settings.state / FOLDER / each for each in ids]


def install(settings: Settings, bundle: Bundle, trial: Trial = lambda _: None) -> Installed:
    with _lock(settings):
        home, installed = settings.state / FOLDER, _read_record(settings)
        if not installed:  # an upgrade may change the shipped bundle, so keep this one of it
            shipped = Bundle(DEFAULT_BUNDLE)
            _copy(shipped, home)
            installed = Installed(current=shipped.id, previous=shipped.id)
        trial(_copy(bundle, home))
        if bundle.id != installed.current:
            installed = Installed(current=bundle.id, previous=installed.current)
        _write_record(settings, installed)
        for folder in home.iterdir():
            if is_folder(folder) and folder.name not in (installed.current, installed.previous):
                shutil.rmtree(folder)
        return installed


def roll_back(settings: Settings, trial: Trial = lambda _: None) -> Installed:
    with _lock(settings):
        if not (installed := _read_record(settings)) or installed.previous == installed.current:
            raise CxrelayError(f"{settings.state} holds no earlier bundle to roll back to.")
        device_files(previous := Bundle(settings.state / FOLDER / installed.previous))
        trial(previous)
        installed = Installed(current=installed.previous, previous=installed.current)
        _write_record(settings, installed)
        return installed


def check_not_pinned(settings: Settings) -> None:
    if _is_pinned(settings):
        raise CxrelayError(
            f"The settings hold this device to the bundle in {settings.bundle}. "
            "Remove `bundle` from them, and restart the device."
        )


def _is_pinned(settings: Settings) -> bool:
    return "bundle" in settings.model_fields_set


def _copy(bundle: Bundle, home: Path) -> Bundle:
    for name, content in device_files(bundle).items():
        write_durably(home / bundle.id / name, content)
    return Bundle(home / bundle.id)


def _lock(settings: Settings) -> FileLock:
    check_not_pinned(settings)
    if not settings.model_fields_set and not is_folder(settings.state):
        raise CxrelayError(
            f"No device has run here: there is no {settings.state}. "
            "Give the device's settings with --config."
        )
    make_folder(settings.state, private=True)
    make_folder(settings.state / FOLDER)
    return FileLock(settings.state / FOLDER / "lock")


def _record_path(settings: Settings) -> Path:
    return settings.state / FOLDER / "installed.json"


def _write_record(settings: Settings, installed: Installed) -> None:
    write_durably(_record_path(settings), installed.model_dump_json().encode())


def _read_record(settings: Settings) -> Installed | None:
    try:
        return Installed.model_validate_json(_record_path(settings).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None
    except (OSError, ValidationError) as error:
        raise CxrelayError(f"{_record_path(settings)} cannot be read: {error}") from error
