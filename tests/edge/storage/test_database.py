import sqlite3
import time
from contextlib import closing

import pytest

from cxrelay.errors import CxrelayError
from cxrelay_edge.storage.database import DAY_S, FILE, MAX_PAUSE_S, Database

YEAR_S = 365 * DAY_S


@pytest.mark.parametrize(
    ("shift", "counted"), [(-YEAR_S, 0), (DAY_S, DAY_S), (YEAR_S, MAX_PAUSE_S)]
)
def test_a_wrong_date_moves_the_age_little_and_never_back(
    database, tmp_path, monkeypatch, shift, counted
):
    date = time.time() + shift
    monkeypatch.setattr(time, "time", lambda: date)
    assert database.age < 600
    with closing(Database(tmp_path)) as restarted:
        assert counted <= restarted.age < counted + 600


def test_a_newer_outbox_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(CxrelayError, match="newer cxrelay"):
        Database(tmp_path)
