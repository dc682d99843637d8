"""`cxrelay edge`, `doctor` and `install`"""

import logging
from functools import partial
from pathlib import Path

import click

from cxrelay.model.bundle import Bundle
from cxrelay.runtime.allocator import return_freed_memory
from cxrelay.runtime.services import run_services
from cxrelay.settings.options import BUNDLE, config_option
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis import installed

log = logging.getLogger(__name__)


@click.command()
@config_option
def edge(settings: Settings) -> None:
    """Take films by DICOM and from a folder, send their features, and give the results."""
    from cxrelay_edge.device import open_device

    return_freed_memory()
    while True:
        chosen = installed.with_installed_bundle(settings)
        with open_device(chosen) as device:
            log.info("Running bundle %s.", Bundle(chosen.bundle).id)
            log.info("Watching %s. Results go to %s.", settings.watch, settings.results)
            log.info("DICOM: %s", device.dicom)
            log.info("Clinic's page: %s", device.page)
            until_changed = partial(installed.until_bundle_changes, settings, chosen.bundle)
            if run_services(until_changed, *device.services):
                return


@click.command()
@config_option
def doctor(settings: Settings) -> None:
    """Check a device's set-up, and say how to mend what is wrong. It may run beside the device."""
    from cxrelay_edge.doctor import Doctor

    logging.disable()  # the checks say the same, and more
    click.echo(f"ok    settings      This is {settings.device} at {settings.site}.")
    if not settings.model_fields_set:
        click.echo("                    All are at their defaults. Did you mean to give --config?")
    failed = 0
    for check, level, text in Doctor(installed.with_installed_bundle(settings)).outcomes():
        click.echo(f"{level if level == 'ok' else level.upper():5} {check:13} {text}")
        failed += level == "fail"
    if failed:
        raise click.ClickException(f"{failed} of the checks failed.")


@click.command()
@click.argument("bundle", required=False, type=BUNDLE)
@click.option("--rollback", is_flag=True, help="Return to the bundle before this one.")
@config_option
def install(bundle: Path | None, rollback: bool, settings: Settings) -> None:
    """Check BUNDLE, a folder or `default`, and make it this device's, even while that runs."""
    from cxrelay_edge.doctor import check_usable

    if bool(bundle) == rollback:
        raise click.UsageError("Give either a bundle's folder or --rollback.")
    if bundle:
        new = Bundle(bundle)
        check_usable(new, settings)
        choice = installed.install(settings, new)
    else:
        choice = installed.roll_back(settings)
    click.echo(f"The bundle of {settings.state} is now {choice.current}. It was {choice.previous}.")
