"""`cxrelay edge`, `doctor`, `install`, `backup-device` and `restore-device`"""

import logging
from pathlib import Path

import click

from cxrelay.model.bundle import Bundle
from cxrelay.runtime.allocator import return_freed_memory
from cxrelay.runtime.services import run_services
from cxrelay.settings.loading import load_settings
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
    with open_device(settings) as device:
        log.info("Running bundle %s.", Bundle(installed.with_installed_bundle(settings).bundle).id)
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


@click.command("backup-device")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--new-key", is_flag=True, help="Make and print the key that opens its backups.")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="CXRELAY_CONFIG",
    help="The device's settings. The backup holds a copy.",
)
def backup_device(file: Path, new_key: bool, config: Path | None) -> None:
    """Save the device's cases and names to FILE, encrypted. It may run beside the device."""
    from cxrelay_edge import backup

    key = backup.new_key() if new_key else None
    saved = backup.write_backup(load_settings(config), file, config=config, key=key)
    click.echo(f"Saved {saved.cases:,} cases of {saved.device} at {saved.site} to {file}.")
    if key:
        click.echo("Only this key opens it, and the backups after it. It is not shown again.")
        click.echo(f"Keep it away from the device and the stick:\n\n{key}")


@click.command("restore-device")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@config_option
def restore_device(file: Path, settings: Settings) -> None:
    """Give a new device the cases and names in FILE. It reads the key from standard input."""
    from cxrelay_edge import backup

    saved, former = backup.restore_backup(settings, file, click.prompt("The backup's key"))
    click.echo(f"Restored {saved.cases:,} cases, as they were on {saved.made:%Y-%m-%d %H:%M} UTC.")
    if former:
        click.echo(f"The old device's settings are in {former}. Copy those that you had added.")
    click.echo("Then start the device. The cloud sends the verdicts that have come since.")
