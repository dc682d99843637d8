"""Spot checks: a random share of the films that pass goes to a clinician, to show the misses."""

import hashlib
from collections import defaultdict
from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import BaseModel, Field

from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import Sampling
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import spot_checks


class SpotChecks(BaseModel):
    percent: Annotated[float, Field(ge=0, le=100, description="Of the films that pass.")] = 2
    read_all_until: date | None = Field(None, description="All are read up to this day, in UTC.")

    def draw(self, key: str) -> Sampling:
        """By a hash of the case's key, so that it is the same at every worker."""
        reads_all = self.read_all_until and datetime.now(UTC).date() <= self.read_all_until
        share = 1 if reads_all else self.percent / 100
        lot = int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48
        return Sampling(share, lot < share)


def by_site(store: Store) -> defaultdict[str, SpotChecks]:
    with store.reading() as db:
        rows = db.execute(spot_checks.select())
        return defaultdict(
            SpotChecks, {row.site: SpotChecks.model_validate_json(row.choice) for row in rows}
        )


def choose(store: Store, site: str, choice: SpotChecks, by: str) -> None:
    row = {"choice": choice.model_dump_json(include={*SpotChecks.model_fields})}
    words = f"{choice.percent:g}% of the films that pass are read."
    words += f" All are, until {choice.read_all_until}." if choice.read_all_until else ""
    with store.writing() as db:
        db.execute(upsert(db, spot_checks, row), row | {"site": site})
        audit.log(db, by, Action.SET_SPOT_CHECKS, detail=words, site=site)
