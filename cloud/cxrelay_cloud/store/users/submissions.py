"""The forms that were sent lately, and their answers. Every dashboard shares them.

An answer can hold a token, so it is encrypted with a key that only the form itself gives.
"""

import base64
import hashlib
import hmac
from datetime import UTC, datetime

import sqlalchemy as sa
from cryptography.fernet import Fernet

from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import insert_new
from cxrelay_cloud.store.database.schema import submissions
from cxrelay_cloud.store.users.accounts import LIFETIMES, Purpose


class Submission:
    def __init__(self, store: Store, form: bytes) -> None:
        """`form` is all that was sent, with a random value that the cloud does not keep."""
        key = hmac.digest(store.secret("submissions").encode(), form, "sha256")
        self._store, self._cipher = store, Fernet(base64.urlsafe_b64encode(key))
        self._digest = hashlib.sha256(key).hexdigest()

    def claim(self) -> bool:
        """True for only one of those who send the same form."""
        now, c = datetime.now(UTC), submissions.c
        with self._store.writing() as db:
            db.execute(submissions.delete().where(c.at < now - LIFETIMES[Purpose.SESSION]))
            claiming = insert_new(db, submissions).values(digest=self._digest, at=now)
            return db.scalar(claiming.returning(c.digest)) is not None

    def release(self) -> None:
        with self._store.writing() as db:
            db.execute(submissions.delete().filter_by(digest=self._digest))

    def keep(self, answer: bytes) -> None:
        row = {"answer": self._cipher.encrypt(answer)}
        with self._store.writing() as db:
            db.execute(submissions.update().filter_by(digest=self._digest), row)

    def answer(self) -> bytes | None:
        with self._store.reading() as db:
            kept = db.scalar(sa.select(submissions.c.answer).filter_by(digest=self._digest))
        return self._cipher.decrypt(kept) if kept else None
