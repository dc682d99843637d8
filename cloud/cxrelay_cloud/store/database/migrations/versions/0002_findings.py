"""Rows can hold findings, urgent ranks and bundles of format 2.

No table changes, and earlier rows stay as they are. The new number makes version 0.1, which cannot
read such rows, refuse the database at its start.
"""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
