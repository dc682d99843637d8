"""`cxrelay worker`, `dashboard` and `export`"""

import json
import logging
from contextlib import closing
from pathlib import Path

import click

from cxrelay.errors import CxrelayError
from cxrelay.services import run_services
from cxrelay.settings import Settings, config_option, setting_option
from cxrelay_cloud.store import DATABASE, Store
from cxrelay_cloud.worker import open_worker

log = logging.getLogger(__name__)


@click.command()
@config_option
def worker(settings: Settings) -> None:
    """Diagnose the features that devices send, store each case, and answer."""
    with closing(Store(settings.state)) as store, open_worker(settings, store) as service:
        log.info("Storing cases in %s.", settings.state / DATABASE)
        run_services(service.run)


@click.command()
@config_option
def dashboard(settings: Settings) -> None:
    """Serve the live list of cases, on this machine only."""
    from cxrelay_cloud.dashboard.server import open_dashboard  # the others need no web framework

    with closing(Store(settings.state)) as store, open_dashboard(settings, store) as site:
        click.echo(f"Dashboard: {site.url}")
        run_services(site.serve, site.follow_replies)


@click.command()
@setting_option("state")
@click.option("--format", type=click.Choice(["jsonl"]), default="jsonl", expose_value=False)
def export(state: Path) -> None:
    """Print every stored diagnosis, oldest first, one JSON object a line."""
    if not (state / DATABASE).exists():
        raise CxrelayError(f"{state} holds no {DATABASE}. Give --state the worker's state folder.")
    with closing(Store(state)) as store:
        for case in store:
            print(json.dumps(case.record()))
