"""The cloud's storage: a database, and beside it a folder or bucket for larger things.

The other modules here are functions over a `Store`. Each write is durable when it returns.
"""

import hmac
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import sqlalchemy as sa

from cxrelay.errors import CxrelayError, StorageError
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store.blobs import Blobs
from cxrelay_cloud.store.blobs.folder import FOLDER, Folder
from cxrelay_cloud.store.database import Database, insert_new, upsert
from cxrelay_cloud.store.database.schema import facts

log = logging.getLogger(__name__)

OWNER = "owner"  # the blob that ties a folder or bucket to one database
DASHBOARD_URL = "dashboard_url"  # a fact, for the links that commands print
RETRY_S = 1.0


class ConflictError(CxrelayError):
    """Someone else made a change first."""


class Store:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self.database, self.blobs = database, blobs
        self.reading, self.writing = database.reading, database.writing
        database.migrate()
        with self.writing() as db:
            row = {"name": "secret", "value": secrets.token_hex(32)}
            db.execute(insert_new(db, facts), row)
            self._secret: str = db.scalars(sa.select(facts.c.value).filter_by(name="secret")).one()
        with self.writing() as db:
            claim = insert_new(db, facts).values(name="has_blobs", value="")
            if db.scalar(claim.returning(facts.c.name)) and blobs.get(OWNER) is None:
                blobs.put(OWNER, self.secret(OWNER).encode())
            # Or workers with one database and a folder each would scatter the features.
            if blobs.get(OWNER) != self.secret(OWNER).encode():
                raise CxrelayError(
                    f"{blobs} does not hold the files of {database}. Give every service the "
                    "same `database` and `s3`, or on one machine the same `state`. A new "
                    "database needs a new bucket or folder; to move the cases to it, use "
                    "`cxrelay backup` and `restore`."
                )

    def secret(self, purpose: str) -> str:
        """A key that every service on this database shares, and that no one else knows."""
        return hmac.digest(self._secret.encode(), purpose.encode(), "sha256").hex()

    def fact(self, name: str) -> str | None:
        with self.reading() as db:
            value: str | None = db.scalar(sa.select(facts.c.value).filter_by(name=name))
        return value

    def set_fact(self, name: str, value: str) -> None:
        with self.writing() as db:
            db.execute(upsert(db, facts, {"value": value}), {"name": name, "value": value})

    def check_blobs(self) -> None:
        if self.blobs.get(OWNER) is None:
            raise StorageError(f"{self.blobs} has lost its files.")


def open_blobs(settings: Settings) -> Blobs:
    if not settings.s3:
        return Folder(settings.state / FOLDER)
    from cxrelay_cloud.store.blobs.bucket import Bucket  # boto3 is slow to import

    return Bucket(settings.s3)


@contextmanager
def open_store(settings: Settings, *, wait: bool = False) -> Iterator[Store]:
    """If the database or bucket is down, this raises, or with `wait` tries until it is back."""
    with closing(Database(settings)) as database, closing(open_blobs(settings)) as blobs:
        said = None
        while True:
            try:
                store = Store(database, blobs)
                break
            except StorageError as error:
                if not wait:
                    raise
                if str(error) != said:
                    said = str(error)
                    log.error("%s Still trying.", error)
                time.sleep(RETRY_S)
        yield store
