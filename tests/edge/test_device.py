"""The whole device in this process, with no cloud, started in the ways that a clinic starts it."""

import io
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from threading import Event, current_thread, main_thread

import httpx
import pytest

from cxrelay.errors import CxrelayError
from cxrelay.imaging.reading import decode_film
from cxrelay.protocol.follow_ups import Filed
from cxrelay.protocol.notices import Notice
from cxrelay.settings.schema import Settings
from cxrelay_edge import intake
from cxrelay_edge.analysis.encoder import case_key
from cxrelay_edge.capture import share
from cxrelay_edge.device import open_device
from cxrelay_edge.storage.database import FILE, put
from cxrelay_edge.storage.former_keys import SECRET_FILE
from cxrelay_edge.storage.schema import MIGRATIONS
from tests.edge.cases import PASSES, TB, A, decided
from tests.films import another_chest, dataset, dicom, saved
from tests.processes import free_port, results_in, wait_for


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(share, "WAIT_S", 0.1)
    monkeypatch.setattr(share, "HUNG_S", 0.5)
    monkeypatch.setattr(intake, "PROVISIONAL_AFTER_S", 0)
    ports = {"broker": {"port": free_port()}, "dicom": {"port": 0}, "page": {"port": 0}}
    folders = {"state": "state", "watch": "inbox", "results": "cxrelay-results"}
    return Settings(backend="cpu", **ports, **{key: tmp_path / it for key, it in folders.items()})


@contextmanager
def running(settings):
    stop = Event()
    with open_device(settings) as device, ThreadPoolExecutor(len(device.services)) as threads:
        services = [threads.submit(service, stop) for service in device.services]
        try:
            yield device
        finally:
            stop.set()
        for each in services:
            each.result()


@contextmanager
def hanging(*folders):
    """As a share does whose server has gone: each call waits, and none fails."""
    is_back, starts = Event(), tuple(map(str, folders))

    def held(call):
        def waits(path=".", *more, **named):
            if str(path).startswith(starts):
                assert current_thread() is not main_thread(), "the start would hang"
                is_back.wait()
            return call(path, *more, **named)

        return waits

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stat", "lstat", "mkdir", "scandir", "open", "unlink", "access"):
            patch.setattr(os, name, held(getattr(os, name)))
        patch.setattr(io, "open", held(io.open))
        try:
            yield
        finally:
            is_back.set()


def page_of(device):
    return httpx.get(device.page, trust_env=False).text


def exams_of(device, count):
    def listed():
        return sorted(device.outbox.exams.recent(1e9, 9, 99), key=lambda exam: exam.id)

    wait_for(lambda: len(listed()) == count)
    return listed()


def test_a_film_with_no_result_file_keeps_its_key_when_the_state_is_emptied(settings, tmp_path):
    with running(settings) as device:
        (settings.watch / "a.png").write_bytes(saved(another_chest(0)))
        (before,) = exams_of(device, 1)
    shutil.rmtree(settings.state)
    (settings.results / "a.png.json").unlink(missing_ok=True)
    with running(settings) as device:
        assert exams_of(device, 1)[0].case == before.case


def test_an_emptied_device_starts_while_its_shares_hang_and_then_finds_its_cases(
    settings, tmp_path
):
    with running(settings):
        (settings.watch / "a.png").write_bytes(saved(another_chest(0)))
        before = wait_for(lambda: results_in(tmp_path, final=False))["a.png"]
    shutil.rmtree(settings.state)
    (settings.results / SECRET_FILE).unlink()
    with ExitStack() as results_hang, ExitStack() as watch_hang:
        results_hang.enter_context(hanging(settings.results))
        watch_hang.enter_context(hanging(settings.watch))
        with running(settings) as device:
            wait_for(lambda: page_of(device).count("until it does.") == 2)
            watch_hang.close()
            wait_for(lambda: "The watched folder, or" not in page_of(device))
            (settings.watch / "b.png").write_bytes(saved(another_chest(1)))
            assert exams_of(device, 1)[0].name == "b.png"
            results_hang.close()
            assert exams_of(device, 2)[1].case == before["case"]
            wait_for(lambda: "b.png" in results_in(tmp_path, final=False))


def test_the_state_folder_cannot_be_the_watched_folder(settings, monkeypatch):
    monkeypatch.setattr(share, "WAIT_S", 60)
    settings.watch.symlink_to(settings.state)
    with pytest.raises(CxrelayError, match="cannot be both"), open_device(settings):
        pass


def test_a_film_from_before_the_upgrade_keeps_its_case_under_a_corrected_id(settings):
    def film(number, patient, **more):
        return dicom(dataset(another_chest(number), PatientID=patient, PatientName="Ann", **more))

    key = case_key(decode_film(film(0, "17")), secret := bytes(32))
    result = decided(replace(A, case=key), PASSES).model_dump_json()
    settings.state.mkdir()
    with closing(sqlite3.connect(settings.state / FILE)) as db, db:
        db.executescript(f"{MIGRATIONS[0]}; PRAGMA user_version = 1")
        put(db, "device", secret=secret, age=0, date=time.time())
        put(db, "studies", key=key, stem=b"old", age=0, provisional=result, result=result)
        visit = {"name": b"old", "identity": '{"PatientID": "17", "PatientName": "Ann"}'}
        put(db, "visits", **visit, age=0, date=time.time(), key=key, result=result)

    with running(settings) as device:
        device.outbox.take_notice(Notice(case=key, number=1, verdict=TB))
        (settings.watch / "a corrected").write_bytes(film(0, "71"))
        (settings.watch / "b her next film").write_bytes(film(1, "71"))
        wrong, right, other = exams_of(device, 3)
        assert (wrong.result.is_corrected, right.case, right.result.verdict) == (True, key, TB)
        assert other.case != key


def test_the_page_says_to_phone_while_the_cloud_has_not_filed_a_corrected_age(settings):
    with running(settings) as device:
        for count, born in enumerate(("19200101", time.strftime("%Y0101")), 1):
            film = dataset(another_chest(0), PatientID="17", PatientBirthDate=born)
            (settings.watch / "film").write_bytes(dicom(film))
            case = exams_of(device, count)[0].case
            device.outbox.answer(case, decided(replace(A, case=case), PASSES))
        assert "with another birth date" in page_of(device)
        assert "may not know that the patient is a child" in page_of(device)
        (unsent,) = device.outbox.follow_ups.unsent("", 1)
        device.outbox.follow_ups.mark_filed(Filed(case=case, edition=unsent.edition))
        assert "may not know" not in page_of(device)


def test_two_films_under_one_file_name_can_be_told_apart(settings):
    with running(settings) as device:
        for count in (1, 2):
            (settings.watch / "x.png").write_bytes(saved(another_chest(count)))
            exams_of(device, count)
        newer, older = page_of(device).split("<article")[1:]
        assert ("Earlier file" in newer, "Earlier file" in older) == (False, True)


def test_an_emptied_device_deletes_only_the_results_of_films_that_were_replaced(settings, tmp_path):
    with running(settings):
        for name in ("kept", "replaced"):
            (settings.watch / name).write_bytes(saved(another_chest(len(name))))
        wait_for(lambda: len(results_in(tmp_path, final=False)) == 2)
    shutil.rmtree(settings.state)
    (settings.watch / "replaced").write_bytes(saved(another_chest(0)))
    with running(settings.model_copy(update={"min_free_mb": 10**9})):  # so that it reads no film
        wait_for(lambda: "replaced" not in results_in(tmp_path, final=False))
    assert list(results_in(tmp_path, final=False)) == ["kept"]
