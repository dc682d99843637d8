"""`cxrelay edge` and `doctor`"""

import logging

import click

from cxrelay.errors import CxrelayError
from cxrelay.services import run_services
from cxrelay.settings import Settings, config_option

log = logging.getLogger(__name__)


@click.command()
@config_option
def edge(settings: Settings) -> None:
    """Take films by DICOM and from a folder, send their features, and give the results."""
    from cxrelay_edge.device import open_device

    with open_device(settings) as device:
        log.info("Watching %s. Results go to %s.", settings.watch, settings.results)
        log.info("DICOM: %s", device.dicom)
        log.info("Clinic's page: %s", device.page)
        run_services(*device.services)


@click.command()
@config_option
def doctor(settings: Settings) -> None:
    """Check a device's set-up, and say how to mend what is wrong. It may run beside the device."""
    from cxrelay_edge.doctor import Doctor

    logging.disable()  # the checks say the same, and more
    click.echo(f"ok    settings      This is {settings.device} at {settings.site}.")
    failed = 0
    for name, check in Doctor(settings).checks():
        try:
            click.echo(f"ok    {name:13} {check()}")
        except CxrelayError as error:
            click.echo(f"FAIL  {name:13} {error}")
            failed += 1
    if failed:
        raise click.ClickException(f"{failed} of the checks failed.")
