"""`cxrelay edge`"""

import logging

import click

from cxrelay.services import run_services
from cxrelay.settings import Settings, config_option
from cxrelay_edge.device import open_device

log = logging.getLogger(__name__)


@click.command()
@config_option
def edge(settings: Settings) -> None:
    """Watch a folder, send each film's features to the cloud, and write its result."""
    with open_device(settings) as device:
        log.info("Watching %s. Results go to %s.", settings.watch, settings.results)
        run_services(*device.services)
