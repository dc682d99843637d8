import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from cxrelay.errors import CxrelayError
from cxrelay_edge.storage.database import DAY_S, FILE, MAX_PAUSE_S, Database, put
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.states import State
from tests.edge.cases import A, B, add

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


def test_each_case_in_a_released_outbox_gets_its_state(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "formats/released/device", tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old" / FILE)) as db, db:
        for key, lane in (("new", Lane.FEATURES), ("new and held", Lane.HELD)):
            put(db, "studies", key=key, stem=b"", age=0, provisional="{}")
            put(db, "messages", key=key, lane=lane, payload=b"")
    with closing(Database(tmp_path / "old")) as database:
        state = Outbox(database).state
        assert (state("new"), state("new and held")) == (State.WAITING, State.HELD)
        assert [state(digit * 32) for digit in "12578"] == [
            *(State.REVIEWED, State.REVIEWED, State.ANSWERED),
            *(State.HELD_PROVISIONAL, State.PROVISIONAL),
        ]


def test_a_damaged_table_is_named_as_damage(tmp_path):
    Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        query = "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?"
        page, size = db.execute(query, ["files"]).fetchone()
    with (tmp_path / FILE).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with closing(Database(tmp_path)) as database, pytest.raises(CxrelayError, match="is damaged"):
        Outbox(database).files.signatures()


@pytest.mark.parametrize("then", ["", "again", "put right"])
@pytest.mark.parametrize("days", [-365, -1, 1, 1.5, 2, 3, 365])
def test_todays_patients_stay_after_a_restart_with_a_wrong_date(tmp_path, monkeypatch, days, then):
    now = time.time()
    shifts = [days * DAY_S, *{"": [], "again": [days * DAY_S], "put right": [0]}[then]]
    with closing(Database(tmp_path)) as database:
        database._born -= DAY_S
        add(Outbox(database), "a", A)
        database._born -= 600
        database.save_age()
    for shift in shifts:
        monkeypatch.setattr(time, "time", lambda shift=shift: now + 600 + shift)
        with closing(Database(tmp_path)) as database:
            exams = Outbox(database).exams
            today = exams.recent(exams.despite_the_date(60 if shift else 700), 9, 9)
            database.save_age()
        assert len(today) == 1


@pytest.mark.parametrize(("hours", "is_dated"), [(16, False), (64, True)])
def test_the_day_before_is_not_listed_after_a_night_or_once_a_film_confirms_the_date(
    tmp_path, monkeypatch, hours, is_dated
):
    with closing(Database(tmp_path)) as database:
        add(Outbox(database), "before", A)
        database.save_age()
    later = time.time() + hours * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    with closing(Database(tmp_path)) as database:
        day = {"StudyDate": time.strftime("%Y%m%d", time.localtime(later))} if is_dated else {}
        add(outbox := Outbox(database), "after", B, **day)
        assert outbox.exams.despite_the_date(600) == 600
