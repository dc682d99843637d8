"""`cxrelay findings`"""

import shlex
from pathlib import Path

import click

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle, bundle_folder
from cxrelay.model.bundle_copy import check_empty, copy_for_site

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", metavar="BUNDLE", type=FOLDER)
@click.option("--on", metavar="FINDING", multiple=True, help="Name this finding in results.")
@click.option("--off", metavar="FINDING", multiple=True, help="Stop naming this finding.")
@click.option("--new-bundle", type=FOLDER, help="Where to write the bundle with those changes.")
def findings(
    folder: Path, on: tuple[str, ...], off: tuple[str, ...], new_bundle: Path | None
) -> None:
    """List the findings of BUNDLE, or of `default`, and choose which of them results may name.

    A finding that is not named still has its score, and a high one sends the film to a clinician.
    """
    if bool(on or off) != bool(new_bundle):
        raise click.UsageError("--on and --off go together with --new-bundle.")
    if both := set(on) & set(off):
        raise click.UsageError(f"{min(both)} is given to both --on and --off.")
    bundle = Bundle(bundle_folder(folder))
    known = bundle.manifest.findings
    if unknown := {*on, *off} - known.keys():
        raise CxrelayError(
            f"The bundle has no finding {min(unknown)!r}. Its findings are {', '.join(known)}."
        )
    if new_bundle:
        check_empty(new_bundle)
        named = sorted({*bundle.rules.named, *on} - set(off))
        change = f"It names these findings: {', '.join(named) or 'none'}."
        profile = bundle.profile and bundle.profile.changed(named=tuple(named))
        bundle = copy_for_site(bundle, new_bundle, change, profile, named=named)
    for finding in known:
        click.echo(f"{finding}: {'named' if finding in bundle.rules.named else 'not named'}")
    if new_bundle:
        click.echo(f"Wrote bundle {bundle.id} to {new_bundle}.")
        click.echo(f"To use it: cxrelay publish {shlex.quote(str(new_bundle))} --site SITE")
