"""What the cloud's commands share: their options, their logs, and opening an existing store."""

import difflib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
from pythonjsonlogger.json import JsonFormatter

from cxrelay.errors import CxrelayError
from cxrelay.runtime.files import exists
from cxrelay.settings.options import config_option
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import Store, audit, open_store
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import FILE
from cxrelay_cloud.store.fleet import devices

Callback = Callable[..., None]
ACTOR = "The command line"  # in the audit log
DAY = click.DateTime(["%Y-%m-%d"])


def store_options(command: Callback) -> Callback:
    @config_option
    @click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        help="In place of the `state` setting.  [default: cxrelay-state]",
    )
    @wraps(command)
    def with_settings(settings: Settings, state: Path | None, **rest: Any) -> None:
        command(settings=settings.model_copy(update={"state": state} if state else {}), **rest)

    return with_settings


def filter_options(command: Callback) -> Callback:
    @click.option("--site", help="Only this site's cases.")
    @click.option("--since", type=DAY, help="The first day, in UTC.")
    @click.option("--until", type=DAY, help="The last day, in UTC.")
    @wraps(command)
    def with_filter(
        site: str | None, since: datetime | None, until: datetime | None, **rest: Any
    ) -> None:
        if since and until and since > until:
            raise click.UsageError("--since is after --until.")
        first, last = (day.date() if day else None for day in (since, until))
        command(wanted=Filter.model_construct(site=site, since=first, until=last), **rest)

    return with_filter


def has_store(settings: Settings) -> bool:
    return settings.database is not None or exists(settings.state / FILE)


def open_existing(settings: Settings) -> AbstractContextManager[Store]:
    """A wrong folder must not pass for an empty store."""
    if not has_store(settings):
        raise CxrelayError(
            f"{settings.state} holds no {FILE}. Give --state or --config as the worker has them."
        )
    return open_store(settings)


def require_site(store: Store, site: str | None) -> None:
    if site is not None and site not in (known := devices.site_names(store, None)):
        close = difflib.get_close_matches(site, known, 1)
        hint = f"Did you mean {close[0]}?" if close else "The fleet's page lists the sites."
        raise CxrelayError(f"There is no site named {site}. {hint}")


def log_command(store: Store, action: Action, detail: str = "", site: str | None = None) -> None:
    with store.writing() as db:
        audit.log(db, ACTOR, action, detail=detail, site=site)


def log_in_json() -> None:
    fields = ["levelname", "name", "process", "message"]
    names = {"levelname": "level", "name": "logger"}
    for handler in logging.getLogger().handlers:
        handler.setFormatter(JsonFormatter(fields, rename_fields=names, timestamp="time"))
