"""Passwords, hashed with Argon2id, and a limit on guessing that every dashboard shares."""

import secrets
import threading
import unicodedata
from datetime import UTC, datetime, timedelta
from functools import cache

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from cxrelay.errors import CxrelayError, InvalidError
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.database.schema import failed_logins, tokens, users
from cxrelay_cloud.store.users.accounts import Purpose, User, guessed_at, log_change, login_of

MIN_LENGTH = 10
WINDOW = timedelta(minutes=10)
TRIES_A_NAME, TRIES_AN_ADDRESS = 5, 30  # a hospital's staff share one address

_HASHER = PasswordHasher()
_ONE_AT_A_TIME = threading.Lock()  # a hash takes 64 MB, and guesses in parallel must all count


class ThrottledError(CxrelayError):
    """Too many wrong passwords."""


def hash_new(password: str) -> str:
    if len(password) < MIN_LENGTH:
        raise InvalidError(f"A password is at least {MIN_LENGTH} characters long.")
    with _ONE_AT_A_TIME:
        return _HASHER.hash(_as_typed_anywhere(password))


def set_hash(store: Store, user: User, password_hash: str) -> None:
    """This also ends the user's sessions."""
    with store.writing() as db:
        db.execute(users.update().filter_by(id=user.id), {"password_hash": password_hash})
        db.execute(
            tokens.delete().filter_by(user_id=user.id).where(tokens.c.purpose != Purpose.API)
        )
        log_change(db, user.name, user, "Set a password")


def check(store: Store, name: str, password: str, address: str) -> User | None:
    """An unknown name takes as long to check as a known one, and is throttled the same way."""
    by_name, by_address = guessed_at(store, name), store.secret(f"from {address}")
    with _ONE_AT_A_TIME:
        now = datetime.now(UTC)
        is_recent = failed_logins.c.at > now - WINDOW
        with store.reading() as db:
            failures = db.scalars(sa.select(failed_logins.c.subject).where(is_recent)).all()
            row = db.execute(users.select().filter_by(login=login_of(name))).first()
        if (
            failures.count(by_name) >= TRIES_A_NAME
            or failures.count(by_address) >= TRIES_AN_ADDRESS
        ):
            raise ThrottledError("Too many wrong passwords. Try again in ten minutes.")
        if _matches((row and row.password_hash) or _nobodys_hash(), password) and row:
            return User.of(row)
        with store.writing() as db:
            db.execute(failed_logins.delete().where(~is_recent))
            db.execute(
                failed_logins.insert(),
                [{"subject": each, "at": now} for each in (by_name, by_address)],
            )
            audit.log(
                db, row.name if row else "Someone", Action.FAILED_LOGIN, detail=f"From {address}"
            )
        return None


def _matches(password_hash: str, password: str) -> bool:
    try:
        return _HASHER.verify(password_hash, _as_typed_anywhere(password))
    except VerificationError:
        return False


def _as_typed_anywhere(password: str) -> str:
    return unicodedata.normalize("NFKC", password)


@cache
def _nobodys_hash() -> str:
    return _HASHER.hash(secrets.token_hex(16))
