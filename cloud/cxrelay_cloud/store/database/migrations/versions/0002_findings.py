"""Sites' profiles, spot checks and drift. Rows can also hold findings and bundles of format 2."""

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


def _texts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _flag(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean(), server_default="0", nullable=False)
