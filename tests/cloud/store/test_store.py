"""Each of these runs on SQLite with a folder, and on PostgreSQL with S3."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import BytesIO

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from PIL import Image

from benchmarks.rig.seed import fleet_of, seed
from cxrelay.errors import CxrelayError, InvalidError, RefusedError
from cxrelay.protocol.messages import PicturePiece
from cxrelay.protocol.notices import Receipt
from cxrelay.protocol.status import Heartbeat, Offline
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay_cloud.store import audit, cases, open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import NewCase
from cxrelay_cloud.store.clinical import notices, pictures, reviews, worklist
from cxrelay_cloud.store.clinical.programme import LabTally, Tally, programme
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.fleet import devices
from tests.stores import (
    NORTH,
    SOUTH,
    add,
    add_lab,
    add_picture,
    everything,
    judge,
    now,
    webp,
    withdraw,
)


def listed(store, sites=None, **wanted):
    return worklist.page(store, sites, Filter(**wanted), 50, None)


def group_name(settings):
    with open_store(settings) as store:
        return store.secret("workers")


def test_the_migrations_build_todays_schema(store):
    with store.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []


def test_a_newer_database_is_left_alone(store, settings):
    with store.writing() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CxrelayError, match="newer cxrelay"), open_store(settings):
        pass


def test_services_that_start_together_agree_on_one_store(settings):
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as services:
        assert len(set(services.map(group_name, [settings] * 3))) == 1


def test_a_database_is_never_paired_with_other_files(new_settings):
    one, other = new_settings("served"), new_settings("served")
    with open_store(one):
        pass
    for change in ({"s3": None}, {"s3": other.s3}, {"database": other.database}):
        with (
            pytest.raises(CxrelayError, match="does not hold the files"),
            open_store(one.model_copy(update=change)),
        ):
            pass


def test_of_workers_that_race_for_cases_one_stores_each(store, diagnosis):
    identities = [Identity(SOUTH, f"{number:032x}") for number in range(20)]

    def race(turn):
        order = identities if turn % 2 else identities[::-1]
        mine = replace(diagnosis, label_names={"turn": str(turn)})
        return cases.add(store, [NewCase(each, b"features", mine) for each in order])

    with ThreadPoolExecutor(4) as threads:
        won = list(threads.map(race, range(4)))
    stored = cases.details(store, everything(store))
    assert sorted(each for turn in won for each in turn) == identities
    assert len(stored) == 20
    for each in stored:
        assert each.case.identity in won[int(each.diagnosis.label_names["turn"])]
        assert store.blobs.get(case_blob("features", *each.case.identity)) == b"features"


def test_one_device_cannot_reach_anothers_case(store):
    case = add(store)
    assert cases.find(store, [Identity(Address(NORTH.site, "room 2"), case.key)]) == {}
    with pytest.raises(RefusedError):
        add_picture(store, replace(case, address=SOUTH), webp())


def test_the_queue_puts_the_most_urgent_first_and_then_the_longest_waiting(store):
    clear, child = add(store, "normal"), add(store, "normal", under_15=True)
    first, abnormal, second = add(store), add(store, "normal", abnormality=0.9), add(store, "covid")
    judge(store, add(store), "tuberculosis")
    assert listed(store, state="open") == [first, second, abnormal, child, clear]
    assert worklist.waiting(store, None) == 4


def test_an_urgent_case_leads_the_queue_and_still_counts_as_flagged_only_if_it_is(store):
    plain, high = add(store), {"pneumothorax": 0.9}
    unnamed, flagged = add(store, "normal", scores=high), add(store, "effusion", scores=high)
    assert listed(store, state="open") == [flagged, unnamed, plain]
    for finding, found in {
        "@urgent": [flagged, unnamed],
        "@review": [unnamed],
        "effusion": [flagged],
    }.items():
        assert listed(store, state="open", finding=finding) == found
    assert worklist.waiting(store, None) == 3
    add_lab(store, flagged, "effusion", True)
    found = programme(store, None, 1)
    assert (found.by_site["North"][0].flagged, found.labs) == (2, {"effusion": LabTally(1, 1)})


def test_each_filter_finds_just_its_cases(store):
    north, south = add(store, key="3f9a21c7" + "0" * 24), add(store, "covid", SOUTH)
    clear, child = add(store, "normal"), add(store, "normal", under_15=True)
    reviewed, today = judge(store, add(store, "pneumonia"), "pneumonia"), datetime.now(UTC).date()
    for wanted, found in [
        ({"site": SOUTH.site}, [south]),
        ({"finding": "tuberculosis"}, [north]),
        ({"finding": "%"}, []),
        ({"finding": "@none"}, [clear]),
        ({"finding": "@review"}, [child]),
        ({"state": "reviewed"}, [reviewed]),
        ({"code": " 3F9A-2lC7 "}, [north]),
        ({"code": "%"}, []),
        ({"since": today, "until": today, "site": SOUTH.site}, [south]),
        ({"since": today + timedelta(1)}, []),
        ({"until": today - timedelta(1)}, []),
    ]:
        assert listed(store, **wanted) == found, wanted
    assert listed(store, frozenset({"North"}), site=SOUTH.site) == []


@pytest.mark.parametrize("state", ["open", "all"])
def test_pages_and_exports_miss_no_case(store, state):
    seed(store, 1100, fleet_of(4))
    paged = []
    while found := worklist.page(
        store, None, Filter(state=state), 70, paged[-1].id if paged else None
    ):
        paged += found
    exported = everything(store, state=state)
    assert sorted(paged, key=lambda case: case.id) == exported
    assert len(exported) == worklist.count(store, Filter(state=state)) > 900


def test_a_picture_shows_only_when_whole_whatever_the_order(store):
    case, small, sharp = add(store), webp(), webp(120)
    *most, last = PicturePiece.split(case.key, small)
    for piece in [*most[::-1], *most]:
        pictures.add_piece(store, NORTH, Kind.PICTURE, piece)
    assert pictures.picture(store, now(store, case).case) is None
    pictures.add_piece(store, NORTH, Kind.PICTURE, last)
    assert pictures.picture(store, now(store, case).case) == small

    reviews.ask_for_picture(store, case, "Reader")
    with ThreadPoolExecutor(4) as threads:
        parts = PicturePiece.split(case.key, sharp)
        list(threads.map(lambda piece: pictures.add_piece(store, NORTH, Kind.SHARP, piece), parts))
    add_picture(store, case, small)
    case = now(store, case).case
    assert (pictures.picture(store, case), case.wants_picture) == (sharp, False)


def test_what_is_no_small_picture_is_refused(store):
    Image.new("L", (4000, 4000)).save(huge := BytesIO(), "WEBP", lossless=True)
    for content in (b"<script>", webp()[:1500], huge.getvalue()):
        with pytest.raises(RefusedError, match="WebP"):
            add_picture(store, add(store), content)


def test_of_two_clinicians_who_saw_the_same_revision_only_one_is_heard(store):
    seen = now(store, add(store))

    def give(label):
        try:
            return reviews.judge(
                store, seen, label, reviews.Judgement(revision=1, label=label, note="so")
            )
        except reviews.ConflictError:
            return label

    with ThreadPoolExecutor(2) as threads:
        (loser,) = filter(None, threads.map(give, ["normal", "tuberculosis"]))
    assert now(store, seen.case).case.verdict.by != loser
    assert len(audit.history(store, seen.case)) == 1


def test_a_verdict_says_whether_it_confirms_and_overruling_needs_a_note(store):
    case = add(store)
    assert judge(store, case, "tuberculosis").verdict.headline == "Clinician confirms: tuberculosis"
    for label in ("normal", "fracture"):
        with pytest.raises(InvalidError):
            judge(store, case, label)
    verdict = judge(store, case, "@other", "A mass").verdict
    assert (verdict.outcome, verdict.label, verdict.amends) == ("overruled", None, True)
    assert verdict.model_headline == "Tuberculosis suspected"


def test_a_notice_is_sent_at_each_heartbeat_until_its_latest_number_is_confirmed(store):
    judged = [judge(store, add(store), "tuberculosis") for _ in range(notices.WINDOW + 1)]
    assert notices.to_send(store, SOUTH, anew=True) == []
    first, *_ = window = notices.to_send(store, NORTH, anew=True)
    assert [each.case for each in window] == [case.key for case in judged[:-1]]
    assert [each.case for each in notices.to_send(store, NORTH, anew=False)] == [judged[-1].key]
    assert notices.to_send(store, NORTH, anew=False) == []
    assert notices.to_send(store, NORTH, anew=True) == window

    withdraw(store, judged[0])
    notices.confirm(store, NORTH, Receipt(case=first.case, number=first.number))
    latest = notices.pending(store, judged[0])
    assert (latest.number > first.number, latest.verdict.outcome) == (True, "withdrawn")
    notices.confirm(store, SOUTH, receipt := Receipt(case=first.case, number=latest.number))
    assert notices.pending(store, judged[0])
    notices.confirm(store, NORTH, receipt)
    assert not notices.pending(store, judged[0])


def test_erasing_leaves_only_the_key_and_who_did_what(store, settings):
    case, other = add(store), add(store, "normal")
    add_picture(store, case, webp())
    judge(store, case, "covid", "PLANTED")
    add_lab(store, case, "covid", True, "PLANTED")
    reviews.erase(store, case, "Admin")

    assert everything(store) == [other]
    assert cases.find(store, [case.identity])[case.identity].state == "erased"
    assert set(store.blobs) == {"owner", case_blob("features", *other.identity)}
    with store.reading() as db:
        tables = set(schema.metadata.tables.values()) - {schema.bundles}
        rows = [row for table in tables for row in db.execute(table.select())]
    files = b"".join(path.read_bytes() for path in settings.state.glob("cloud.db*"))
    assert "PLANTED" not in repr(rows) + repr(files)
    assert "Tuberculosis" not in repr(rows)
    assert [row.actor for row in audit.history(store, case)] == ["Reader", "Reader", "Admin"]
    with pytest.raises(RefusedError):
        add_picture(store, case, webp())


def test_the_fleet_lists_silent_devices_first(store):
    def beat(*faults):
        counts = dict.fromkeys(("backlog", "pictures_waiting", "refused_in_24_h", "free_mb"), 0)
        names = dict.fromkeys(("version", "bundle", "backend"), "\0")
        return Heartbeat(time=datetime.now(UTC), faults=faults, **counts, **names)

    well, ill, lost, quiet, stopped, new, gone = fleet = fleet_of(7)
    for address in fleet[:5]:
        devices.note_status(store, address, beat("Disk full") if address == ill else beat())
    devices.note_status(store, lost, Offline(state="lost"))
    devices.note_status(store, stopped, Offline(state="stopped"))
    devices.set_revoked(store, new, False)
    devices.set_revoked(store, gone, True)
    with store.writing() as db:
        devices.update(db, [quiet], last_contact=datetime.now(UTC) - timedelta(hours=1))
    found = [
        (Address(each.site, each.device), each.condition) for each in devices.fleet(store, None)
    ]
    assert found == [
        *[(quiet, "silent"), (lost, "silent"), (stopped, "stopped"), (new, "never seen")],
        *[(ill, "at fault"), (well, "online"), (gone, "revoked")],
    ]


def test_the_programme_counts_by_site_and_week(store):
    old, right, wrong, void, clear = *(add(store) for _ in range(4)), add(store, "normal", SOUTH)
    with store.writing() as db:
        then = datetime.now(UTC) - timedelta(7)
        db.execute(
            schema.cases.update().filter_by(id=old.id),
            {"received_at": then, "week": cases.week_of(then)},
        )
    for case, label in {old: "tuberculosis", right: "tuberculosis", wrong: "normal"}.items():
        judge(store, case, label, "so")
    withdraw(store, void)
    for case, positive in [
        (right, False),
        (right, True),
        (wrong, False),
        (clear, True),
        (void, True),
    ]:
        add_lab(store, case, "tuberculosis", positive)

    found = programme(store, None, 3)
    before, last, this = found.by_site["North"]
    assert (before, replace(this, waited_s=0)) == (Tally(), Tally(2, 2, 2, 1))
    assert found.withdrawn == 1
    assert last.turnaround_h == pytest.approx(7 * 24, abs=0.1)
    assert found.by_site[SOUTH.site][-1].share_flagged == 0
    assert found.labs == {"tuberculosis": LabTally(2, 1, 1, 0)}
    assert [day.weekday() for day in found.mondays] == [0] * 3
    assert 0 <= (datetime.now(UTC).date() - found.mondays[-1]).days < 7
    assert list(programme(store, frozenset({"North"}), 3).by_site) == ["North"]
