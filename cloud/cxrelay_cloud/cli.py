"""`cxrelay worker`, `publish`, `rescore`, `export`, `import-labs`, `backup` and `restore`"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import click

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.result import short_code
from cxrelay.settings.options import BUNDLE
from cxrelay.settings.schema import Settings
from cxrelay_cloud import exports
from cxrelay_cloud.lab_import.wording import DateOrder
from cxrelay_cloud.options import (
    filter_options,
    log_command,
    log_in_json,
    open_existing,
    require_site,
    store_options,
)
from cxrelay_cloud.store import Store, bundles, open_store
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.backup import restore_backup, write_backup
from cxrelay_cloud.store.clinical import worklist
from cxrelay_cloud.store.clinical.retention import HAS_FEATURES
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet import devices


@click.command()
@store_options
def worker(settings: Settings) -> None:
    """Diagnose the features that devices send, store each case, and answer."""
    log_in_json()
    # prometheus_client reads this as it loads, and adds up the processes' figures there.
    with TemporaryDirectory(prefix="cxrelay-metrics-") as os.environ["PROMETHEUS_MULTIPROC_DIR"]:
        from cxrelay_cloud.worker.pool import run_pool

        run_pool(settings)


@click.command()
@click.argument("folder", metavar="[BUNDLE]", required=False, type=BUNDLE)
@click.option("--site", "sites", multiple=True, help="For this site alone. It can be repeated.")
@click.option("--all-sites", is_flag=True, help="Even if its thresholds were set for one.")
@store_options
def publish(
    settings: Settings, folder: Path | None, sites: tuple[str, ...], all_sites: bool
) -> None:
    """Have the workers serve BUNDLE, a folder or `default`. With none, show what they serve.

    It replaces only a bundle with the same stem.
    """
    if sites and all_sites:
        raise click.UsageError("Give either --site or --all-sites.")
    with open_existing(settings) as store:
        if folder:
            bundle = Bundle(folder)
            if bundle.manifest.purpose == "site" and not (sites or all_sites):
                raise CxrelayError(
                    f"The thresholds in {folder} were set on one site's films. Say whose they "
                    "are with --site, or give them to every site with --all-sites."
                )
            _publish(store, bundle, sites)
        served = bundles.served(store)
    click.echo(f"The workers serve: {', '.join(served.general.values()) or 'nothing yet'}.")
    for site, own in served.own.items():
        click.echo(f"{site} has its own: {', '.join(own.values())}.")


def _publish(store: Store, bundle: Bundle, sites: tuple[str, ...]) -> None:
    from cxrelay_cloud.worker import models

    for site in sites:
        require_site(store, site)
    for site in sites or [bundles.EVERY_SITE]:
        before = bundles.served(store).at(site).get(bundle.stem_id)
        models.publish(store, bundle, site)
        click.echo(f"Published {bundle.id} for {site or 'every site'}.")
        if before not in (None, bundle.id):
            click.echo(f"It replaces {before}. To run it over stored cases: cxrelay rescore")


@click.command()
@store_options
@filter_options
def rescore(settings: Settings, wanted: Filter) -> None:
    """Diagnose stored cases with the bundles published since. Earlier diagnoses are kept."""
    from cxrelay_cloud import rescore

    with open_existing(settings) as store:
        require_site(store, wanted.site)
        is_outdated = worklist.outdated(bundles.served(store))
        total = worklist.count(store, wanted, is_outdated & HAS_FEATURES)
        expired = worklist.count(store, wanted, is_outdated & ~HAS_FEATURES)
        with _progress("Rescoring", total) as advance:
            counts = rescore.rescore(store, wanted, advance)
    click.echo(f"Rescored {counts['rescored']:,} cases; {counts['changed']:,} have a new headline.")
    if expired:
        click.echo(f"{expired:,} cases keep their results: their sites let their features go.")
    elif not total:
        click.echo("Every case is up to date. Give the workers new members with: cxrelay publish")
    if counts["unreadable"]:
        raise CxrelayError(f"The features of {counts['unreadable']:,} cases are lost or damaged.")


@click.command()
@store_options
@filter_options
@click.option(
    "--format",
    "name",
    type=click.Choice(list(exports.FORMATS)),
    default="jsonl",
    help="`labelled` is a zip of reviewed pictures for `cxrelay evaluate`.",
)
def export(settings: Settings, wanted: Filter, name: str) -> None:
    """Print the stored cases, oldest first."""
    if name == "labelled" and sys.stdout.isatty():
        raise click.UsageError("This format is a zip file. Add: > labelled.zip")
    with open_existing(settings) as store:
        require_site(store, wanted.site)
        log_command(store, Action.EXPORTED, f"{wanted}, format {name}", wanted.site)
        sys.stdout.buffer.writelines(exports.export(store, None, wanted, name))
        sys.stdout.buffer.flush()


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--save", is_flag=True, help="Store the matched rows. Without it, only show them.")
@click.option("--site", help="Match only this site's cases.")
@click.option("--dates", type=click.Choice(get_args(DateOrder)), help="How to read 01/02/2027.")
@store_options
def import_labs(
    settings: Settings, file: Path, save: bool, site: str | None, dates: DateOrder | None
) -> None:
    """Add the lab results in FILE, a CSV with a `result` and a `case` or `specimen` column."""
    from cxrelay_cloud.lab_import import matching, sheet

    with file.open("rb") as opened:
        content = opened.read(sheet.MAX_BYTES + 1)
    with open_existing(settings) as store:
        require_site(store, site)
        matches = matching.preview(store, frozenset({site}) if site else None, content, dates)
        for row, status, words, case in matches:
            whose = short_code(case.key) if case else row.code or row.specimen
            click.echo(f"Line {row.line}, {whose}: {status}: {words}")
        counts = Counter(each.status for each in matches)
        click.echo(f"{', '.join(f'{counts[each]:,} {each}' for each in matching.Status)}.")
        if save:
            saved = len(matching.save(store, matches, "command line"))
            click.echo(f"Saved {saved:,}. Each clinic hears at its device's next heartbeat.")
        else:
            click.echo("Nothing was saved. To store the matched rows, add --save.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@store_options
def backup(settings: Settings, file: Path) -> None:
    """Save the database, features, pictures and bundles to FILE, while the services run."""
    with open_existing(settings) as store, _progress("Saving") as advance:
        log_command(store, Action.BACKED_UP, f"To {click.format_filename(file)}")
        path, missing = write_backup(store, file, advance)
    click.echo(f"Wrote {path}. It holds health data and is not encrypted.")
    for kind, (address, key) in missing:
        click.echo(f"Missing: the {kind} of case {short_code(key)}, from {address}", err=True)
    if missing:
        kept = f" The earlier backup {file} may still hold them, and was kept." * (path != file)
        raise CxrelayError(
            f"The backup is not whole: {len(missing):,} files of features or pictures are missing "
            f"from {store.blobs}.{kept}"
        )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@store_options
def restore(settings: Settings, file: Path) -> None:
    """Fill an empty database, and its folder or bucket, from the backup in FILE."""
    with _progress("Restoring") as advance:
        restore_backup(settings, file, advance)
    with open_store(settings) as store:
        click.echo(f"Restored {worklist.count(store, Filter()):,} cases to {store.database}.")
        mute = [it for it in devices.fleet(store, None) if it.heartbeat and not it.heartbeat.run]
    click.echo("Start the workers. Each device then sends what happened after the backup.")
    if mute:
        click.echo(
            "These devices ran version 0.1, which sends nothing again. Ask each clinic which "
            "patients have needed a clinician since the backup, and repeat any erasures:"
        )
    for each in mute:
        click.echo(f"  {each.site}/{each.device}")


@contextmanager
def _progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    with click.progressbar(count(), total, label, show_pos=True, file=sys.stderr) as bar:
        yield bar.update
