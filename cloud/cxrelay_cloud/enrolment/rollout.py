"""`cxrelay rollout`: signs an order with the authority's key, for the workers to pass on."""

from collections.abc import Iterable
from pathlib import Path

import click
from filelock import FileLock

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.model.bundle_copy import device_files
from cxrelay.protocol.orders import ALL, BundleFile, Order
from cxrelay.protocol.topics import Address
from cxrelay.settings.options import BUNDLE
from cxrelay.settings.schema import Settings
from cxrelay_cloud.enrolment.authority import Authority, authority_folder
from cxrelay_cloud.options import log_command, open_existing, require_site, store_options
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.fleet import devices, orders
from cxrelay_cloud.store.fleet.devices import Condition


@click.command()
@click.argument("folder", metavar="[BUNDLE]", required=False, type=BUNDLE)
@click.option("--site", help="Only this site's devices.")
@click.option("--device", help="Only this device.")
@click.option("--rollback", is_flag=True, help="Undo the rollout of BUNDLE, or else the last one.")
@store_options
def rollout(
    settings: Settings, folder: Path | None, site: str | None, device: str | None, rollback: bool
) -> None:
    """Send BUNDLE, a published folder or `default`, to all devices over their links.

    Each device fetches the files that it lacks, checks them, and changes over by itself.
    """
    if not (folder or rollback):
        raise click.UsageError("Give a bundle's folder, or --rollback.")
    authority = Authority(authority_folder(settings))
    bundle = Bundle(folder) if folder else None
    with open_existing(settings) as store:
        scope, reached = _scope(store, site, device)
        if bundle and not rollback:
            order = send(store, authority, bundle, *scope)
        else:
            order = send_rollback(store, authority, _to_leave(store, bundle, reached), *scope)
        reached = [
            address
            for address, its in orders.in_force(store, reached).items()
            if its.number == order.number
        ]
    whom = f"{len(reached):,} device{'s' * (len(reached) != 1)}"
    click.echo(
        f"Rolling {whom} back from bundle {order.bundle}."
        if rollback
        else f"Rolling bundle {order.bundle} out to {whom}."
    )
    click.echo("The fleet's page shows the progress. An offline device begins when it is back.")


def send(
    store: Store, authority: Authority, bundle: Bundle, site: str = ALL, device: str = ALL
) -> Order:
    """It signs the folder's own files, as a worker could have changed those in the store."""
    _require_published(store, bundle, site)
    files = dict(BundleFile.packed(*each) for each in device_files(bundle).items())
    draft = Order(number=0, site=site, device=device, bundle=bundle.id, files=tuple(files))
    return _give(store, authority, draft, files.values())


def send_rollback(
    store: Store, authority: Authority, bundle: str, site: str = ALL, device: str = ALL
) -> Order:
    draft = Order(number=0, site=site, device=device, bundle=bundle, is_rollback=True)
    return _give(store, authority, draft)


def _give(store: Store, authority: Authority, draft: Order, files: Iterable[bytes] = ()) -> Order:
    if not authority.has_key:
        raise CxrelayError(
            f"{authority.folder} holds no authority's key, and devices take only a signed bundle. "
            "Run this where you run `cxrelay enrol`, with the same --config."
        )
    with FileLock(authority.folder / "lock"):
        order = draft.model_copy(update={"number": orders.next_number(store)})
        orders.add(store, order, authority.sign_order(order), files)
    action = Action.ROLLED_BUNDLE_BACK if order.is_rollback else Action.ROLLED_OUT
    detail = f"{order.bundle}, for {order.device or 'every device'}"
    log_command(store, action, detail, order.site or None)
    return order


def _scope(
    store: Store, site: str | None, device: str | None
) -> tuple[tuple[str, str], list[Address]]:
    """An order's site and device, and the devices that it reaches today."""
    require_site(store, site)
    found = [
        Address(each.site, each.device)
        for each in devices.fleet(store, None if site is None else frozenset({site}))
        if each.condition is not Condition.REVOKED and device in (None, each.device)
    ]
    if device is None:
        return (site or ALL, ALL), found
    if not found:
        raise CxrelayError(
            f"There is no device named {device} at {site or 'any site'}, or it is revoked. The "
            "fleet's page has the names."
        )
    if len(found) > 1:
        raise CxrelayError(f"{len(found)} sites have a device named {device}. Add --site.")
    return (found[0].site, device), found


def _require_published(store: Store, bundle: Bundle, site: str) -> None:
    served = bundles.served(store)
    if bundle.id in (served.general.get(bundle.stem_id), served.at(site).get(bundle.stem_id)):
        return
    if owners := [name for name, own in served.own.items() if bundle.id in own.values()]:
        raise CxrelayError(f"Bundle {bundle.id} is published only for {owners[0]}. Add --site.")
    raise CxrelayError(f"The workers do not serve bundle {bundle.id}. First `cxrelay publish` it.")


def _to_leave(store: Store, bundle: Bundle | None, reached: list[Address]) -> str:
    in_force = orders.in_force(store, reached).values()
    if not (given := [each for each in in_force if not bundle or each.bundle == bundle.id]):
        what = f"Bundle {bundle.id} is not the last that was" if bundle else "No bundle has been"
        raise CxrelayError(f"{what} rolled out to these devices, so there is nothing to undo.")
    return str(max(given, key=lambda each: each.number).bundle)
