"""The dashboard's users, and the tokens that stand for them. Only hashes of secrets are kept."""

import hashlib
import json
import secrets
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, Self

import sqlalchemy as sa

from cxrelay.errors import InvalidError
from cxrelay.protocol.topics import check_name
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.database import insert_new
from cxrelay_cloud.store.database.schema import failed_logins, tokens, users
from cxrelay_cloud.store.sites import Sites

MAX_NAME = 100
ID_BITS = 48  # random, as a counter gives an id again after a removal or a restore


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    CLINICIAN = "clinician"
    ADMIN = "admin"


class Purpose(StrEnum):
    SESSION = "session"
    ENTRY = "entry"  # logs in, once
    INVITATION = "invitation"  # sets a password, once
    API = "api"


LIFETIMES = {
    Purpose.SESSION: timedelta(hours=12),
    Purpose.ENTRY: timedelta(days=1),
    Purpose.INVITATION: timedelta(days=7),
    Purpose.API: timedelta(days=365),
}


@dataclass(frozen=True)
class User:
    id: int
    name: str
    role: Role
    sites: Sites
    has_password: bool

    @classmethod
    def of(cls, row: sa.Row[Any]) -> Self:
        sites = None if row.sites is None else frozenset(json.loads(row.sites))
        return cls(row.id, row.name, Role(row.role), sites, row.password_hash is not None)

    @property
    def rights(self) -> str:
        where = "all sites" if self.sites is None else ", ".join(sorted(self.sites))
        return f"{self.role} for {where}"

    def is_at_least(self, role: str) -> bool:
        return list(Role).index(self.role) >= list(Role).index(Role(role))


def login_of(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def add(store: Store, by: str, name: str, role: Role, sites: Sites) -> User:
    if not (0 < len(name := name.strip()) <= MAX_NAME and name.isprintable()):
        raise InvalidError(f"A user's name is 1 to {MAX_NAME} characters of plain text.")
    row = {"id": secrets.randbits(ID_BITS), "name": name, "login": login_of(name)} | _rights(
        role, sites
    )
    with store.writing() as db:
        added = db.execute(insert_new(db, users).returning(users), row).first()
        if not added:
            raise InvalidError(f"The name {name} is taken.")
        log_change(db, by, user := User.of(added), f"Added {name} as {role}")
    return user


def change(store: Store, by: str, user: User, role: Role, sites: Sites) -> None:
    with store.writing() as db:
        db.execute(users.update().filter_by(id=user.id), _rights(role, sites))
        for site in dict.fromkeys([*_places(user.sites), *_places(sites)]):
            if sites is None or site in sites:
                detail = f"Made {user.name} {role} for {site if sites else 'all sites'}"
            else:
                detail = f"Ended the access of {user.name} to {site or 'all sites'}"
            audit.log(db, by, Action.CHANGED_ACCESS, detail=detail, site=site)


def remove(store: Store, by: str, user: User) -> None:
    with store.writing() as db:
        db.execute(tokens.delete().filter_by(user_id=user.id))
        db.execute(users.delete().filter_by(id=user.id))
        log_change(db, by, user, f"Removed {user.name}")


def invite(store: Store, by: str, user: User) -> str:
    """Gives the means to set a password."""
    with store.writing() as db:
        log_change(db, by, user, f"Invited {user.name} to set a password")
        return _issue(db, user, Purpose.INVITATION)


def reset(store: Store, by: str, user: User) -> str:
    """Ends the user's password, sessions, tokens and lock-out, and invites them again."""
    with store.writing() as db:
        db.execute(users.update().filter_by(id=user.id), {"password_hash": None})
        db.execute(tokens.delete().filter_by(user_id=user.id))
        db.execute(failed_logins.delete().filter_by(subject=guessed_at(store, user.name)))
        log_change(db, by, user, f"Reset the password of {user.name}")
        return _issue(db, user, Purpose.INVITATION)


def guessed_at(store: Store, name: str) -> str:
    """What wrong passwords are counted under. Hashed, as a typed name is at times a password."""
    return store.secret(f"name {login_of(name)}")


def everyone(store: Store) -> list[User]:
    with store.reading() as db:
        return list(map(User.of, db.execute(users.select().order_by("login"))))


def named(store: Store, name: str) -> User | None:
    with store.reading() as db:
        row = db.execute(users.select().filter_by(login=login_of(name))).first()
    return User.of(row) if row else None


def issue(store: Store, user: User, purpose: Purpose, name: str = "", by: str | None = None) -> str:
    """`by` is whoever asks for it, if that is not the user."""
    by = by or user.name
    with store.writing() as db:
        if purpose is Purpose.API:
            log_change(db, by, user, f"Made the API token “{name}” for {user.name}")
        elif purpose is Purpose.ENTRY:
            log_change(db, by, user, f"Made a link that logs in as {user.name}")
        elif purpose is Purpose.SESSION:
            audit.log(db, by, Action.LOGGED_IN)
        return _issue(db, user, purpose, name)


def log_out(store: Store, token: str) -> None:
    if user := spend(store, token, Purpose.SESSION):
        with store.writing() as db:
            audit.log(db, user.name, Action.LOGGED_OUT)


def holder(store: Store, token: str, purpose: Purpose) -> User | None:
    query = users.select().join(tokens).where(*_is_valid(token, purpose))
    with store.reading() as db:
        row = db.execute(query).first()
    return User.of(row) if row else None


def spend(store: Store, token: str, purpose: Purpose) -> User | None:
    """Uses up a one-time token and gives its user. If several try at once, only one wins."""
    user = holder(store, token, purpose)
    with store.writing() as db:
        return (
            user if db.execute(tokens.delete().where(*_is_valid(token, purpose))).rowcount else None
        )


def api_tokens(store: Store, user: User) -> list[sa.Row[Any]]:
    query = tokens.select().filter_by(user_id=user.id, purpose=Purpose.API).order_by("expires_at")
    with store.reading() as db:
        return list(db.execute(query.where(tokens.c.expires_at > datetime.now(UTC))))


def end_api_token(store: Store, user: User, sha256: str) -> None:
    ending = tokens.delete().filter_by(user_id=user.id, sha256=sha256).returning(tokens.c.name)
    with store.writing() as db:
        for name in db.scalars(ending).all():
            log_change(db, user.name, user, f"Ended the API token “{name}”")


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def log_change(db: sa.Connection, by: str, user: User, detail: str) -> None:
    """Once at each of the user's sites, so that its admins see it and learn of no other site."""
    for site in _places(user.sites):
        audit.log(db, by, Action.CHANGED_ACCESS, detail=detail, site=site)


def _places(sites: Sites) -> list[str | None]:
    return [None] if sites is None else [*sorted(sites)]


def _issue(db: sa.Connection, user: User, purpose: Purpose, name: str = "") -> str:
    token, now = secrets.token_urlsafe(32), datetime.now(UTC)
    row = {"sha256": digest(token), "user_id": user.id, "purpose": purpose, "name": name}
    db.execute(tokens.delete().where(tokens.c.expires_at < now))
    db.execute(tokens.insert(), row | {"expires_at": now + LIFETIMES[purpose]})
    return token


def _is_valid(token: str, purpose: Purpose) -> tuple[sa.ColumnElement[bool], ...]:
    c = tokens.c
    return c.sha256 == digest(token), c.purpose == purpose, c.expires_at > datetime.now(UTC)


def _rights(role: Role, sites: Sites) -> dict[str, Any]:
    if sites is not None and not sites:
        raise InvalidError("Give the user at least one site, or all of them.")
    try:
        listed = None if sites is None else json.dumps(sorted(map(check_name, sites)))
    except ValueError as error:
        raise InvalidError(f"That is no site: {error}.") from error
    return {"role": role, "sites": listed}
