"""`cxrelay authority`, `enrol` and `revoke`"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import tomli_w
from filelock import FileLock

from cxrelay.errors import CxrelayError
from cxrelay.protocol.topics import Address, check_name
from cxrelay.runtime.files import exists, make_folder, write_durably
from cxrelay.settings.schema import LOOPBACK_HOSTS, Settings, check_host
from cxrelay_cloud.enrolment.acl import can_be_listed
from cxrelay_cloud.enrolment.authority import Authority, authority_folder
from cxrelay_cloud.enrolment.keys import CLOUD, Credentials, subject
from cxrelay_cloud.options import has_store, require_site, store_options
from cxrelay_cloud.store import Store, open_store
from cxrelay_cloud.store.fleet import devices

if TYPE_CHECKING:
    from cxrelay_cloud.enrolment.aws import IotCore

CLOUD_SETTINGS = {
    "state",
    "authority",
    "broker",
}  # with one, `enrol` may start a new cloud

aws_option = click.option("--aws", is_flag=True, help="Act on AWS IoT Core, and not for Mosquitto.")


@click.command()
@click.argument("hosts", nargs=-1, type=check_host)
@click.option("--replace", is_flag=True, help="Revoke the cloud's earlier certificates.")
@aws_option
@store_options
def authority(settings: Settings, hosts: tuple[str, ...], replace: bool, aws: bool) -> None:
    """Make the certificates of the broker and of the cloud's services, or renew them.

    HOSTS are the broker's names or addresses. Devices are sent to the first.
    """
    if bool(hosts) == aws:
        raise click.UsageError("Give either the broker's host names or --aws.")
    with _issuer(settings, aws) as issuer:
        earlier = issuer.certificates_of(CLOUD)
        _certify_cloud(issuer, list(hosts), settings)
        if earlier and replace:
            issuer.revoke(earlier)
            click.echo("The cloud's earlier certificates are revoked. Restart its services.")


@click.command()
@click.argument("site", type=check_name)
@click.argument("device", type=check_name)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="[default: SITE-DEVICE]"
)
@click.option("--replace", is_flag=True, help="Revoke the certificate that the device has.")
@aws_option
@store_options
def enrol(
    settings: Settings, site: str, device: str, out: Path | None, replace: bool, aws: bool
) -> None:
    """Write a folder with DEVICE's certificate and settings, to copy to it."""
    address = Address(site, device)
    name = str(address)
    subject(name)  # a name that is too long shows before anything is written
    out = out or Path(re.sub(r"\W+", "-", f"{site}-{device}").strip("-").lower() or "device")
    if not (aws or settings.model_fields_set & CLOUD_SETTINGS or has_store(settings)):
        _require_authority(settings)
    with _store(settings, aws) as store, _issuer(settings, aws) as issuer:
        if isinstance(issuer, Authority) and not issuer.exists:
            _certify_cloud(issuer, [settings.broker.host], settings)
        if (earlier := issuer.certificates_of(name)) and not replace:
            raise CxrelayError(
                f"{device} at {site} is enrolled. To renew its certificate, add --replace."
            )
        if not (earlier or can_be_listed(name)):
            raise CxrelayError(f"Take the space off the start or the end of “{name}”.")
        if exists(out) and any(out.iterdir()):
            raise CxrelayError(f"{out} is not empty. Name another folder with --out.")
        make_folder(out, private=True)
        # Named, so that they count from the file, wherever a command is run.
        folders = {
            key: str(Settings.model_fields[key].default) for key in ("state", "watch", "results")
        }
        given = issuer.issue(name)
        _write_client(
            out,
            "device",
            given,
            settings,
            site=site,
            device=device,
            **folders,
        )
        signer = Authority(authority_folder(settings))
        if aws and signer.has_key:  # AWS vouches for the broker, but signs no order
            write_durably(out / "ca.pem", signer.certificate().read_bytes())
        if earlier:
            issuer.revoke(earlier)
        if store:
            devices.set_revoked(store, address, False)
    click.echo(f"Wrote {out}, for the broker at {given.host}.")
    if not signer.has_key:
        click.echo(
            f"This device can take no rollout, as {signer.folder} holds no authority. Run "
            "`cxrelay authority --aws`, and copy the ca.pem that it makes there into this folder."
        )
    if given.host in LOOPBACK_HOSTS:
        click.echo(
            f"No other machine can reach that. If the cloud is not in {settings.state}, give its "
            "--config. For a new cloud, run `cxrelay authority HOST`, and enrol with --replace."
        )
    else:
        click.echo("Copy it to the device, and run there: cxrelay edge --config device.toml")


@click.command()
@click.argument("site", type=check_name)
@click.argument("device", type=check_name)
@aws_option
@store_options
def revoke(settings: Settings, site: str, device: str, aws: bool) -> None:
    """End DEVICE's access. Its stored cases stay."""
    address = Address(site, device)
    if not aws:
        _require_authority(settings)
    with _store(settings, aws) as store, _issuer(settings, aws) as issuer:
        if not (certificates := issuer.certificates_of(str(address))):
            if store and not aws:
                require_site(store, site)
            raise CxrelayError(
                f"{device} at {site} has no certificate in force. The fleet's page has the names."
            )
        if store:
            devices.set_revoked(store, address, True)
        issuer.revoke(certificates)
    click.echo(f"Revoked {device} at {site}.")
    if not store:
        click.echo(
            "AWS ends its connection within a few minutes. No `database` is set, so the "
            "workers are not told, and take its films until then."
        )


def _require_authority(settings: Settings) -> None:
    if not Authority(folder := authority_folder(settings)).exists:
        raise CxrelayError(
            f"{folder} holds no authority. Give --state or --config as the worker has "
            "them. For a new cloud, first run: cxrelay authority HOST"
        )


def _store(settings: Settings, aws: bool) -> AbstractContextManager[Store | None]:
    """With AWS, the cloud's store is within reach only if the settings lead to it."""
    return nullcontext() if aws and not has_store(settings) else open_store(settings)


@contextmanager
def _issuer(settings: Settings, aws: bool) -> Iterator[Authority | IotCore]:
    if aws:
        from cxrelay_cloud.enrolment.aws import IotCore  # boto3 is slow to import

        yield IotCore()
        return
    make_folder(folder := authority_folder(settings), private=True)
    with FileLock(folder / "lock"):
        yield Authority(folder)


def _certify_cloud(issuer: Authority | IotCore, hosts: list[str], settings: Settings) -> None:
    make_folder(folder := authority_folder(settings), private=True)
    if isinstance(issuer, Authority):
        issuer.certify_broker(list(dict.fromkeys([*hosts, *LOOPBACK_HOSTS])))
        click.echo(f"The broker's certificate, for {', '.join(hosts)}, is in {folder / 'broker'}.")
    else:
        Authority(folder).certificate()
        click.echo(f"Keep {folder}. Its ca.key signs the bundles that you roll out.")
    _write_client(folder / CLOUD, CLOUD, issuer.issue(CLOUD), settings)
    click.echo(f"That of the workers and the dashboard is in {folder / CLOUD}.")


def _write_client(
    folder: Path, name: str, given: Credentials, settings: Settings, **more: str
) -> None:
    broker: dict[str, Any] = {"host": given.host, "certificate": f"{name}.pem"}
    if given.authority:
        write_durably(folder / "ca.pem", given.authority)
        broker |= {"port": settings.broker.port or 8883, "ca_file": "ca.pem"}
    write_durably(folder / f"{name}.pem", given.certificate, given.key, private=True)
    write_durably(folder / f"{name}.toml", tomli_w.dumps({**more, "broker": broker}).encode())
