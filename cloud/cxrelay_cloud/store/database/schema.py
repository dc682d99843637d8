"""The database's tables as they are today. A change here needs a step in `migrations/versions`.

JSON is kept as text, which both databases and a backup treat alike.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()
ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite numbers only an INTEGER by itself


class Time(sa.TypeDecorator[datetime]):
    """Stored in UTC with no zone, as SQLite has none."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _needed(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _key(name: str, kind: Any, refers_to: str | None = None) -> sa.Column[Any]:
    links = [sa.ForeignKey(refers_to)] if refers_to else []
    return sa.Column(name, kind, *links, primary_key=True, autoincrement=name == "id")


def _by_age(name: str, condition: str) -> sa.Index:
    where = sa.text(condition)
    return sa.Index(name, "site", "received_at", sqlite_where=where, postgresql_where=where)


facts = sa.Table("facts", metadata, _key("name", sa.Text), _needed("value", sa.Text))

# Narrow, so that lists and sums read little. An erased case keeps its row, to stay erased.
cases = sa.Table(
    "cases",
    metadata,
    _key("id", ID),
    _needed("key", sa.Text),
    _needed("site", sa.Text),
    _needed("device", sa.Text),
    _needed("received_at", Time),
    _needed("day", sa.Text, ""),  # the film's, or else that of its arrival in UTC, as in ISO 8601
    _needed("week", sa.Integer),  # of that day
    _needed("state", sa.Text, "open"),
    _needed("revision", sa.Integer, "1"),  # counts the changes that a clinician must have seen
    # Of the latest diagnosis
    _needed("edition", sa.Integer, "1"),
    _needed("rank", sa.Integer),
    _needed("flagged", sa.Text),  # each finding between line feeds
    _needed("headline", sa.Text),
    _needed("abnormality", sa.Float),
    _needed("bundle", sa.Text),
    # What came after
    sa.Column("picture", sa.Text),  # the best that is stored: `picture` or `sharp`
    _needed("wants_picture", sa.Boolean, "0"),
    sa.Column("verdict", sa.Text),
    _needed("replaced", sa.Text, ""),  # the ids of earlier verdicts, between spaces
    sa.Column("agreed", sa.Integer),  # 1 or 0, so that it sums
    sa.Column("waited_s", sa.Integer),  # for the first verdict
    _needed("notice", sa.BigInteger, "0"),
    sa.Column("spot_share", sa.Float),  # the site's, when the case came
    _needed("is_spot_check", sa.Boolean, "0"),
    sa.Column("raised_edition", sa.Integer),  # the rescore that the clinic is told of
    sa.Column("delivery", sa.Text),  # what was amiss with the last notice that was confirmed
    _needed("follow_up", sa.BigInteger, "0"),  # the edition of the clinic's latest
    _needed("is_unacknowledged", sa.Boolean, "0"),
    # Of its standing, for lists and sums
    sa.Column("found", sa.Text),  # as `flagged`; NULL while the model's result stands
    _needed("asks_for_sputum", sa.Boolean, "0"),  # whatever has been tested since
    _needed("is_alert", sa.Boolean, "0"),  # no clinician has acted on its positive lab result
    # When the site's time for keeping each ran out
    sa.Column("features_deleted_at", Time),
    sa.Column("picture_deleted_at", Time),
    sa.UniqueConstraint("key", "site", "device", name="one_case_a_key"),
    sa.Index("cases_by_urgency", "state", "rank", "id"),
    sa.Index("cases_by_site_and_urgency", "site", "state", "rank", "id"),
    sa.Index("cases_by_device", "site", "device", "key"),
    sa.Index("cases_by_time", "received_at", "id"),
    sa.Index("cases_by_state_and_time", "state", "received_at", "id"),
    sa.Index("cases_by_site_and_time", "site", "received_at", "id"),
    sa.Index(
        "cases_summed",
        *("site", "week", "state", "rank", "agreed", "waited_s", "day", "asks_for_sputum"),
    ),
    sa.Index("cases_alerted", "is_alert", "id"),
    _by_age("cases_with_features", "features_deleted_at IS NULL"),
    _by_age("cases_with_picture", "picture IS NOT NULL"),
)

diagnoses = sa.Table(
    "diagnoses",
    metadata,
    _key("case_id", ID, "cases.id"),
    _key("edition", sa.Integer),
    _needed("at", Time),
    _needed("diagnosis", sa.Text),
)

labs = sa.Table(
    "labs",
    metadata,
    _key("case_id", ID, "cases.id"),
    _key("lab_id", sa.Text),
    _needed("finding", sa.Text),
    _needed("outcome", sa.Text),
    _needed("test", sa.Text),
    _needed("specimen", sa.Text),
    sa.Column("date", sa.Text),
    _needed("at", Time),
    _needed("struck_out", sa.Boolean, "0"),
)

# What clinics have recorded.
steps = sa.Table(
    "steps",
    metadata,
    _key("case_id", ID, "cases.id"),
    _key("step_id", sa.Text),
    _needed("kind", sa.Text),
    _needed("at", Time),
    _needed("detail", sa.Text),
    _needed("struck_out", sa.Boolean, "0"),
)

# Only until a picture is whole.
pieces = sa.Table(
    "pieces",
    metadata,
    _key("case_id", ID, "cases.id"),
    _key("kind", sa.Text),
    _key("number", sa.Integer),
    _needed("total", sa.Integer),
    _needed("content", sa.LargeBinary),
)

# Cases whose latest notice the device has not confirmed.
notices = sa.Table(
    "notices",
    metadata,
    _key("case_id", ID, "cases.id"),
    _needed("site", sa.Text),
    _needed("device", sa.Text),
    _needed("is_sent", sa.Boolean),  # since the device's last heartbeat
    sa.Index("notices_by_device", "site", "device"),
)

# Messages that wait for their stem's bundle, or for a worker that can read them.
held = sa.Table(
    "held",
    metadata,
    _key("site", sa.Text),
    _key("device", sa.Text),
    _key("key", sa.Text),
    _needed("stem", sa.Text),
    _needed("message", sa.LargeBinary),
    sa.Index("held_by_stem", "stem"),
)

bundles = sa.Table(
    "bundles",
    metadata,
    _key("bundle", sa.Text),
    _needed("manifest", sa.Text),
    _needed("published_at", Time),
    sa.Column("profile", sa.Text),  # the one that it carries
)

profiles = sa.Table("profiles", metadata, _key("profile", sa.Text), _needed("content", sa.Text))

# At a site, a bundle's last profile that is not rolled back is in force.
approvals = sa.Table(
    "approvals",
    metadata,
    _key("id", ID),
    _needed("site", sa.Text),
    _needed("bundle", sa.Text),
    _needed("profile", sa.Text),
    _needed("by", sa.Text),
    _needed("at", Time),
    _needed("summary", sa.Text),
    _needed("is_rolled_back", sa.Boolean, "0"),
    sa.Index("approvals_by_site", "site"),
)

# The latest fit, and the profiles of its rows.
proposals = sa.Table(
    "proposals",
    metadata,
    _key("site", sa.Text),
    _key("bundle", sa.Text),
    _needed("proposal", sa.Text),
    _needed("options", sa.Text),
)

spot_checks = sa.Table("spot_checks", metadata, _key("site", sa.Text), _needed("choice", sa.Text))

# How many days a site's features and pictures are kept. NULL, or no row, is for ever.
retention = sa.Table(
    "retention",
    metadata,
    _key("site", sa.Text),
    sa.Column("features_days", sa.Integer),
    sa.Column("pictures_days", sa.Integer),
)

# Of each device's last few hundred films, to watch for drift.
appearances = sa.Table(
    "appearances",
    metadata,
    _key("case_id", ID, "cases.id"),
    _needed("site", sa.Text),
    _needed("device", sa.Text),
    _needed("bundle", sa.Text),
    _needed("abnormality", sa.Float),
    _needed("appearance", sa.LargeBinary),
    _needed("is_checked", sa.Boolean, "0"),
    sa.Index("appearances_by_device", "site", "device", "is_checked"),
)

# The bundle that diagnoses a stem's features. The row with an empty site is for all other sites.
servings = sa.Table(
    "servings",
    metadata,
    _key("site", sa.Text),
    _key("stem", sa.Text),
    _needed("bundle", sa.Text),
)

# What `cxrelay rollout` has signed. An empty site or device stands for all.
orders = sa.Table(
    "orders",
    metadata,
    _key("number", sa.BigInteger),
    _needed("site", sa.Text),
    _needed("device", sa.Text),
    _needed("bundle", sa.Text),
    _needed("is_rollback", sa.Boolean),
    _needed("parcel", sa.Text),
    _needed("size", sa.Integer),
    _needed("at", Time),
    _needed("is_announced", sa.Boolean, "0"),  # to the devices that were online
)

devices = sa.Table(
    "devices",
    metadata,
    _key("site", sa.Text),
    _key("device", sa.Text),
    _needed("is_revoked", sa.Boolean, "0"),
    sa.Column("state", sa.Text),  # as it, or its last will, last said
    sa.Column("heartbeat", sa.Text),
    _needed("doubts", sa.Integer, "0"),  # reasons to reconcile, since the two ends last agreed
    sa.Column("former_run", sa.Text),  # the one before that of its last heartbeat
    _needed("rejoins", sa.Integer, "0"),  # connections in a row, each lost within seconds
    sa.Column("doubled_at", Time),  # when two devices last spoke under this name
    sa.Column("last_contact", Time),
    sa.Column("last_study", Time),
    _needed("malformed", sa.BigInteger, "0"),
    sa.Column("drifted_at", Time),
)

users = sa.Table(
    "users",
    metadata,
    _key("id", ID),
    _needed("login", sa.Text),  # the name, however it is typed
    _needed("name", sa.Text),
    _needed("role", sa.Text),
    sa.Column("sites", sa.Text),  # NULL for all
    sa.Column("password_hash", sa.Text),
    sa.UniqueConstraint("login", name="one_user_a_name"),
)

tokens = sa.Table(
    "tokens",
    metadata,
    _key("sha256", sa.Text),
    sa.Column("user_id", ID, sa.ForeignKey("users.id"), nullable=False),
    _needed("purpose", sa.Text),
    _needed("name", sa.Text),
    _needed("expires_at", Time),
)

# Forms that were sent lately, so that one which comes again is not acted on again.
submissions = sa.Table(
    "submissions",
    metadata,
    _key("digest", sa.Text),
    _needed("at", Time),
    sa.Column("answer", sa.LargeBinary),  # encrypted; NULL while the form is being acted on
)

failed_logins = sa.Table(
    "failed_logins", metadata, _key("id", ID), _needed("subject", sa.Text), _needed("at", Time)
)

# The audit log, and each case's history.
events = sa.Table(
    "events",
    metadata,
    _key("id", ID),
    _needed("at", Time),
    _needed("actor", sa.Text),
    _needed("action", sa.Text),
    _needed("detail", sa.Text),
    sa.Column("site", sa.Text),
    sa.Column("case_id", ID, sa.ForeignKey("cases.id")),
    sa.Index("events_by_case", "case_id"),
)
