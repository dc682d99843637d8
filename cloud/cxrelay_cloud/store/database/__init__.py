"""The SQL database, SQLite or PostgreSQL: connections, transactions, tables and migrations."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import alembic.command
import alembic.config
import alembic.migration
import alembic.util
import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from cxrelay.errors import CxrelayError, StorageError
from cxrelay.network.trust import system_authorities
from cxrelay.runtime.files import make_folder
from cxrelay.settings.schema import LOOPBACK_HOSTS, Settings

FILE = "cloud.db"
BUSY_S = 30  # how long a writer waits for SQLite's one lock
MIGRATION_LOCK = 0x637872  # any number, the same for every service
# libpq's own would wait for hours on a server that has vanished.
TIMEOUTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
NOT_PERMITTED = "42501"  # PostgreSQL's insufficient_privilege
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)


class Database:
    def __init__(self, settings: Settings) -> None:
        self.is_sqlite = settings.database is None  # an empty one is a slip, and is refused
        if settings.database is not None:
            url = postgres_url(settings.database.get_secret_value())
            self._name = f"{url.database} at {url.host or 'localhost'}:{url.port or 5432}"
            self._engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
        else:
            make_folder(settings.state, private=True)
            self._name = str(settings.state / FILE)
            self._engine = sa.create_engine(
                sa.URL.create("sqlite", database=self._name),
                connect_args={"timeout": BUSY_S, "isolation_level": None},
                hide_parameters=True,
            )
            sa.event.listen(self._engine, "connect", self._prepare_sqlite)

    def __str__(self) -> str:
        return f"the database {self._name}"

    def close(self) -> None:
        self._engine.dispose()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        # SQLite does not wait for the lock in a transaction that has already read.
        return self._transaction("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[sa.Connection]:
        """Every query sees the same moment."""
        options = {} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"}
        return self._transaction("BEGIN", **options)

    def migrate(self) -> None:
        with self.writing() as db:
            migrate(db, "head")

    def forget_deleted(self) -> None:
        """Clears deleted rows out of SQLite's write-ahead log. PostgreSQL's vacuum does its own."""
        if self.is_sqlite:
            with self._engine.connect() as db:
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _transaction(self, opening: str, **options: Any) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as db, db.execution_options(**options).begin():
                if self.is_sqlite:  # whose Python module opens none for reads or for DDL
                    db.exec_driver_sql(opening)
                yield db
        except (*OUTAGES, sa.exc.TimeoutError) as error:
            self._engine.dispose()  # after a failover, its connections are to the wrong server
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise StorageError(f"The database {self._name} cannot be used: {cause}.") from error
        except sa.exc.DatabaseError as error:
            if getattr(error.orig, "sqlstate", None) == NOT_PERMITTED:
                raise StorageError(
                    f"The database {self._name} does not let this user make or use its tables. "
                    "Make the user its owner: ALTER DATABASE name OWNER TO user."
                ) from error
            if type(error) is not sa.exc.DatabaseError:
                raise
            raise CxrelayError(f"The database {self._name} is damaged: {error.orig}.") from error

    def _prepare_sqlite(self, connection: sqlite3.Connection, _: object) -> None:
        # With a write-ahead log, reads never hold up a worker. Changing to it does not wait.
        with FileLock(f"{self._name}.lock"):
            connection.execute("PRAGMA journal_mode = WAL")
        for pragma in ("synchronous = FULL", "secure_delete = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")


def postgres_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text.strip())
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("unknown")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise CxrelayError(
            "`database` is a URL such as postgresql://USER:PASSWORD@HOST/NAME. "
            "Leave it out for SQLite in the `state` folder."
        )
    options = dict(TIMEOUTS)
    host = str(url.query.get("host") or url.host or os.environ.get("PGHOST", "/"))
    is_remote = host not in LOOPBACK_HOSTS and not host.startswith("/")
    if is_remote and "sslmode" not in url.query and "PGSSLMODE" not in os.environ:
        authorities = os.environ.get("PGSSLROOTCERT") or system_authorities()
        options |= {"sslmode": "verify-full", "sslrootcert": str(authorities or "system")}
    return url.set(drivername="postgresql+psycopg", query={**options, **url.query})


def migrate(db: sa.Connection, revision: str) -> None:
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    config = alembic.config.Config(attributes={"connection": db})
    config.set_main_option("script_location", "cxrelay_cloud.store.database:migrations")
    try:
        alembic.command.upgrade(config, revision)
    except alembic.util.CommandError as error:
        raise CxrelayError(
            "The database was written by a newer cxrelay. Upgrade this one."
        ) from error


def revision_of(db: sa.Connection) -> str | None:
    return alembic.migration.MigrationContext.configure(db).get_current_revision()


def insert_new(db: sa.Connection, table: sa.Table) -> sa.Insert:
    """An insert that skips the rows that already exist."""
    return _insert(db, table).on_conflict_do_nothing()


def upsert(db: sa.Connection, table: sa.Table, changes: Mapping[str, Any]) -> sa.Insert:
    """An insert that makes these changes to the rows that already exist."""
    return _insert(db, table).on_conflict_do_update(index_elements=table.primary_key, set_=changes)


def _insert(db: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)
