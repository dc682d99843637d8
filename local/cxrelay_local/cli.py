"""`cxrelay up`, `demo` and `diagnose`. Each imports its own parts, so `diagnose` starts fast."""

import logging
import tempfile
from pathlib import Path
from threading import Event
from typing import Any

import click

from cxrelay.errors import CxrelayError
from cxrelay.imaging.folders import files_in
from cxrelay.imaging.samples import sample_film
from cxrelay.model.bundle import DEFAULT_BUNDLE
from cxrelay.runtime.services import interrupt_on_signals, run_services
from cxrelay.settings.options import setting_option
from cxrelay.settings.schema import DashboardSettings, DicomSettings, PageSettings, Settings
from cxrelay_local.diagnose import describe, diagnose_with

PORT = click.IntRange(0, 65535)
EXISTING = click.Path(exists=True, readable=False, path_type=Path)


@click.command()
@setting_option("state")
@setting_option("watch")
@setting_option("results")
@click.option("--port", type=PORT, help="The dashboard's; 0 takes a free one.  [default: 8080]")
@setting_option("backend")
@setting_option("serial_port")
@setting_option("bundle")
@click.option("--dicom-port", type=PORT, help="[default: 11112, or a free one if that is taken]")
@click.option("--page-port", type=PORT, help="The clinic's page.  [default: 8081, or a free one]")
def up(dicom_port: int | None, page_port: int | None, **options: Any) -> None:
    """Run a broker, a worker, the dashboard and one device on this machine, on loopback."""
    from cxrelay_local.relay import open_relay

    settings = _settings(dicom_port, page_port, options)
    with open_relay(settings) as relay:
        click.echo(f"Dashboard: {relay.url}")
        click.echo(f"Log in, once, with: {relay.login_link}")
        click.echo(f"Clinic's page: {relay.device.page}")
        click.echo(f"DICOM: {relay.device.dicom}")
        click.echo(f"Broker: {relay.broker}")
        click.echo(
            f"Put films in {settings.watch}; results go to {settings.results}. Ctrl-C stops."
        )
        run_services(*relay.services)


@click.command()
@click.argument("paths", nargs=-1, type=EXISTING)
@click.option(
    "--port",
    type=PORT,
    default=0,
    help="The dashboard's port; 0 takes a free one.",
)
@setting_option("backend")
@setting_option("serial_port")
@setting_option("bundle")
@click.option("--once", is_flag=True, help="Stop after the results, and serve no longer.")
def demo(paths: tuple[Path, ...], once: bool, **options: Any) -> None:
    """Run `up` in a temporary folder, fed with the films in PATHS or with two samples."""
    from cxrelay_local.demo import SAMPLE_NOTE, print_results, submit
    from cxrelay_local.relay import open_relay

    films = _films_in(paths or (sample_film("RG1"), sample_film("RG3")))
    interrupt_on_signals()  # so that the copies of the films go, however early it is stopped
    with tempfile.TemporaryDirectory(prefix="cxrelay-demo-") as home:
        for name in ("state", "watch", "results"):
            options[name] = Path(home, name)
            options[name].mkdir(0o700)
        settings = _settings(0, 0, options)
        with open_relay(settings) as relay:
            results = submit(films, settings)
            click.echo(f"Diagnosing through {settings.backend} and the broker at {relay.broker}.")

            def report(stop: Event) -> None:
                device_log = logging.getLogger("cxrelay_edge.results.files")
                device_log.setLevel(logging.WARNING)  # or each result would show twice
                print_results(results, stop)
                device_log.setLevel(logging.NOTSET)
                if not paths:
                    click.echo(SAMPLE_NOTE)
                click.echo(f"Dashboard: {relay.url}")
                click.echo(f"Log in, once, with: {relay.login_link}")
                click.echo(f"Clinic's page: {relay.device.page}")
                if not once:
                    click.echo(f"Put more films in {settings.watch}. Ctrl-C stops and removes it.")
                    stop.wait()

            run_services(report, *relay.services)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--offline", is_flag=True, help="Give the device's own, provisional result.")
@setting_option("backend")
@setting_option("serial_port")
@setting_option("bundle")
def diagnose(
    paths: tuple[Path, ...],
    as_json: bool,
    offline: bool,
    backend: str,
    serial_port: str | None,
    bundle: Path,
) -> None:
    """Diagnose each file in PATHS, which may be folders, with no broker and nothing stored."""
    films = _films_in(paths)
    results = diagnose_with(bundle, films, backend, serial_port, offline=offline)
    for film, result in zip(films, results, strict=True):
        click.echo(result.json_for(str(film)) if as_json else describe(str(film), result))


def _settings(dicom_port: int | None, page_port: int | None, options: dict[str, Any]) -> Settings:
    dicom = DicomSettings(port=dicom_port)
    page = PageSettings(port=page_port)
    dashboard = DashboardSettings(port=options.pop("port"))
    if options["bundle"] == DEFAULT_BUNDLE:  # a named one would hold the device to it
        del options["bundle"]
    return Settings.model_construct(dicom=dicom, page=page, dashboard=dashboard, **options)


def _films_in(paths: tuple[Path, ...]) -> list[Path]:
    if films := files_in(paths):
        return films
    raise CxrelayError(f"There are no files in {', '.join(map(str, paths))}.")
