"""`cxrelay dashboard` and `user`"""

import click

from cxrelay.errors import CxrelayError
from cxrelay.protocol.topics import check_name
from cxrelay.runtime.services import run_services
from cxrelay.settings.schema import Settings
from cxrelay_cloud.options import ACTOR, log_in_json, open_existing, store_options
from cxrelay_cloud.store import DASHBOARD_URL, Store, open_store
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose, Role, User


@click.command()
@store_options
def dashboard(settings: Settings) -> None:
    """Serve the worklist, the fleet, the programme's figures and the API."""
    from cxrelay_cloud.dashboard.server import open_dashboard  # the rest need no web framework

    log_in_json()
    with open_store(settings, wait=True) as store, open_dashboard(settings, store) as site:
        click.echo(f"Dashboard: {site.url}")
        if not accounts.everyone(store):
            click.echo(
                "Nobody can log in yet. With these same settings, run: "
                "cxrelay user add NAME --role admin --all-sites"
            )
        run_services(*site.services)


@click.group()
def user() -> None:
    """Manage who may log in. An admin can do the same on the dashboard."""


@user.command()
@click.argument("name")
@click.option("--role", type=click.Choice([role.value for role in Role]), required=True)
@click.option(
    "--site", "sites", metavar="SITE", type=check_name, multiple=True, help="Once for each site."
)
@click.option("--all-sites", is_flag=True, help="Those that join later too.")
@store_options
def add(settings: Settings, name: str, role: str, sites: tuple[str, ...], all_sites: bool) -> None:
    """Add a user, and print a link at which they set their password."""
    if bool(sites) == all_sites:
        raise click.UsageError("Give either --site or --all-sites.")
    with open_existing(settings) as store:
        added = accounts.add(
            store, ACTOR, name, Role(role), None if all_sites else frozenset(sites)
        )
        if unknown := set(sites) - set(devices.site_names(store, None)):
            click.echo(
                f"No device is at {', '.join(sorted(unknown))} yet. If that is misspelt, change "
                "it on the dashboard, or remove the user and add them again.",
                err=True,
            )
        _show_invitation(_address(settings, store), added, accounts.invite(store, ACTOR, added))


@user.command()
@click.argument("name")
@store_options
def reset(settings: Settings, name: str) -> None:
    """End a user's password, sessions and tokens, and print a link to set a new password."""
    with open_existing(settings) as store:
        its = _named(store, name)
        _show_invitation(_address(settings, store), its, accounts.reset(store, ACTOR, its))


@user.command()
@click.argument("name")
@store_options
def link(settings: Settings, name: str) -> None:
    """Print a link that logs in once as this user."""
    with open_existing(settings) as store:
        token = accounts.issue(store, _named(store, name), Purpose.ENTRY, by=ACTOR)
        click.echo(f"{_address(settings, store)}enter/{token}")


@user.command()
@click.argument("name")
@store_options
def token(settings: Settings, name: str) -> None:
    """Print a new API token with this user's rights."""
    with open_existing(settings) as store:
        its = _named(store, name)
        click.echo(accounts.issue(store, its, Purpose.API, "from the command line", by=ACTOR))


@user.command()
@click.argument("name")
@store_options
def remove(settings: Settings, name: str) -> None:
    """Remove a user. Their verdicts and their part of the audit log stay."""
    with open_existing(settings) as store:
        removed = _named(store, name)
        accounts.remove(store, ACTOR, removed)
    click.echo(f"Removed {removed.name}.")


@user.command("list")
@store_options
def list_users(settings: Settings) -> None:
    """Print each user's name, role and sites."""
    with open_existing(settings) as store:
        for each in accounts.everyone(store):
            click.echo(f"{each.name}: {each.rights}")


def _named(store: Store, name: str) -> User:
    if found := accounts.named(store, name):
        return found
    raise CxrelayError(f"There is no user named {name}. See: cxrelay user list")


def _address(settings: Settings, store: Store) -> str:
    """Where the dashboard last ran, which a flag or a busy port may have decided."""
    return str(settings.dashboard.url or store.fact(DASHBOARD_URL) or settings.dashboard.address)


def _show_invitation(address: str, invited: User, token: str) -> None:
    click.echo(f"Give {invited.name} this link. It works once, within a week.")
    click.echo(f"{address}invitation/{token}")
