"""Sites' profiles, spot checks, drift, and the screening loop: lab results and clinics' steps.

It also adds rollouts and retention. Rows can now hold findings and bundles of format 2.
"""

import hashlib
import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.execute("UPDATE cases SET rank = 4 WHERE rank = 3")  # spot checks go before these
    op.add_column("cases", sa.Column("spot_share", sa.Float()))
    op.add_column("cases", _flag("is_spot_check"))
    op.add_column("bundles", sa.Column("profile", sa.Text()))
    op.add_column("devices", sa.Column("drifted_at", sa.DateTime()))
    op.create_table("profiles", *_texts("profile", "content"), sa.PrimaryKeyConstraint("profile"))
    op.create_table(
        "approvals",
        sa.Column("id", ID, autoincrement=True, primary_key=True),
        *_texts("site", "bundle", "profile", "by", "summary"),
        sa.Column("at", sa.DateTime(), nullable=False),
        _flag("is_rolled_back"),
    )
    op.create_index("approvals_by_site", "approvals", ["site"])
    op.create_table(
        "proposals",
        *_texts("site", "bundle", "proposal", "options"),
        sa.PrimaryKeyConstraint("site", "bundle"),
    )
    op.create_table(
        "submissions",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("answer", sa.LargeBinary()),
    )
    op.create_table("spot_checks", *_texts("site", "choice"), sa.PrimaryKeyConstraint("site"))
    op.create_table(
        "appearances",
        sa.Column("case_id", ID, sa.ForeignKey("cases.id"), autoincrement=False, primary_key=True),
        *_texts("site", "device", "bundle"),
        sa.Column("abnormality", sa.Float(), nullable=False),
        sa.Column("appearance", sa.LargeBinary(), nullable=False),
        _flag("is_checked"),
    )
    op.create_index("appearances_by_device", "appearances", ["site", "device", "is_checked"])
    _add_reconciliation()
    _add_follow_ups()
    _keep_every_lab_result()
    _fill_standings()
    _add_orders()
    _add_retention()


def _add_orders() -> None:
    op.create_table(
        "orders",
        sa.Column("number", sa.BigInteger(), autoincrement=False, primary_key=True),
        *_texts("site", "device", "bundle", "parcel"),
        sa.Column("is_rollback", sa.Boolean(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        _flag("is_announced"),
    )


def _add_retention() -> None:
    op.create_table(
        "retention",
        sa.Column("site", sa.Text(), primary_key=True),
        sa.Column("features_days", sa.Integer()),
        sa.Column("pictures_days", sa.Integer()),
    )
    op.add_column("cases", sa.Column("features_deleted_at", sa.DateTime()))
    op.add_column("cases", sa.Column("picture_deleted_at", sa.DateTime()))
    for name, where in (
        ("cases_with_features", sa.text("features_deleted_at IS NULL")),
        ("cases_with_picture", sa.text("picture IS NOT NULL")),
    ):
        op.create_index(
            name, "cases", ["site", "received_at"], sqlite_where=where, postgresql_where=where
        )


def _add_reconciliation() -> None:
    op.add_column("cases", sa.Column("replaced", sa.Text(), server_default="", nullable=False))
    op.create_index("cases_by_device", "cases", ["site", "device", "key"])
    op.add_column("devices", sa.Column("doubts", sa.Integer(), server_default="0", nullable=False))
    op.add_column("devices", sa.Column("former_run", sa.Text()))
    op.add_column("devices", sa.Column("rejoins", sa.Integer(), server_default="0", nullable=False))
    op.add_column("devices", sa.Column("doubled_at", sa.DateTime()))


def _add_follow_ups() -> None:
    columns: tuple[sa.Column[Any], ...] = (
        sa.Column("day", sa.Text(), server_default="", nullable=False),
        sa.Column("raised_edition", sa.Integer()),
        sa.Column("delivery", sa.Text()),
        sa.Column("follow_up", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("found", sa.Text()),
        *map(_flag, ("is_unacknowledged", "asks_for_sputum", "is_alert")),
    )
    for column in columns:
        op.add_column("cases", column)
    op.drop_index("cases_summed", "cases")
    op.execute(
        """UPDATE cases SET day = substr(CAST(received_at AS TEXT), 1, 10),
        asks_for_sputum = flagged LIKE '%\ntuberculosis\n%'"""
    )
    op.execute(
        """UPDATE cases SET delivery = 'unknown_case' WHERE id IN
        (SELECT case_id FROM events WHERE detail LIKE 'The device no longer knows this case.%')"""
    )
    summed = ["site", "week", "state", "rank", "agreed", "waited_s", "day", "asks_for_sputum"]
    op.create_index("cases_summed", "cases", summed)
    op.create_index("cases_alerted", "cases", ["is_alert", "id"])
    op.create_table(
        "steps",
        sa.Column("case_id", ID, sa.ForeignKey("cases.id"), autoincrement=False, nullable=False),
        *_texts("step_id", "kind", "detail"),
        sa.Column("at", sa.DateTime(), nullable=False),
        _flag("struck_out"),
        sa.PrimaryKeyConstraint("case_id", "step_id"),
    )


def _keep_every_lab_result() -> None:
    """0001 has one for each finding, whose time is only in the audit log."""
    query = sa.text(
        """SELECT case_id, finding, positive, test, coalesce(
            (SELECT max(at) FROM events WHERE case_id = cases.id AND action = 'added a lab result'),
            received_at
        ) AS at FROM labs JOIN cases ON id = case_id"""
    )
    old = op.get_bind().execute(query.columns(at=sa.DateTime())).all()
    op.drop_table("labs")
    labs = op.create_table(
        "labs",
        sa.Column("case_id", ID, sa.ForeignKey("cases.id"), autoincrement=False, nullable=False),
        *_texts("lab_id", "finding", "outcome", "test", "specimen"),
        sa.Column("date", sa.Text()),
        sa.Column("at", sa.DateTime(), nullable=False),
        _flag("struck_out"),
        sa.PrimaryKeyConstraint("case_id", "lab_id"),
    )
    rows = [
        {"case_id": row.case_id, "finding": row.finding, "test": row.test, "specimen": ""}
        | {"lab_id": hashlib.sha256(row.finding.encode()).hexdigest()[:12]}
        | {"outcome": "positive" if row.positive else "negative"}
        | {"at": row.at.replace(microsecond=0)}
        for row in old
    ]
    op.bulk_insert(labs, rows)


def _fill_standings() -> None:
    """The release told nobody of a positive lab result, so each goes to both ends now."""
    db, positive = op.get_bind(), defaultdict(list)
    for row in db.execute(sa.text("SELECT * FROM labs WHERE outcome = 'positive'")):
        positive[row.case_id].append(row.finding)
    is_positive = "id IN (SELECT case_id FROM labs WHERE outcome = 'positive')"
    query = f"SELECT id, flagged, verdict FROM cases WHERE verdict IS NOT NULL OR {is_positive}"
    changes = []
    for row in db.execute(sa.text(query)):
        seen = _findings(json.loads(row.verdict)) if row.verdict else row.flagged.split()
        found = "".join(f"\n{each}\n" for each in dict.fromkeys([*positive[row.id], *seen]))
        changes.append({"id": row.id, "found": found, "asks": "tuberculosis" in seen})
    if changes:
        update = "UPDATE cases SET found = :found, asks_for_sputum = :asks WHERE id = :id"
        db.execute(sa.text(update), changes)
    op.execute(f"UPDATE cases SET is_alert = true, notice = notice + 1 WHERE {is_positive}")
    op.execute(
        """INSERT INTO notices (case_id, site, device, is_sent) SELECT id, site, device, false
        FROM cases WHERE is_alert AND id NOT IN (SELECT case_id FROM notices)"""
    )


def _findings(verdict: dict[str, Any]) -> list[str]:
    is_none = verdict["outcome"] == "withdrawn" or verdict["headline"].endswith("no finding")
    return [] if is_none else [verdict["label"] or "other"]


def _texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _flag(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean(), server_default="0", nullable=False)
