"""Each end rebuilds the other. A real outbox and a real worker, on a link that the test drives."""

import random
import shutil
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.imaging.reading import decode_film
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.network.receive_queue import Message
from cxrelay.protocol import vocabulary
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.protocol.reconciliation import Replica, Swap
from cxrelay.protocol.topics import Identity, Kind
from cxrelay.result import NextStep, Review
from cxrelay.standing import no_lower
from cxrelay_cloud.store import audit, bundles, cases, open_store
from cxrelay_cloud.store.backup import restore_backup, write_backup
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import State
from cxrelay_cloud.store.clinical import follow_ups, notices, replicas, reviews
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.worker import models
from cxrelay_cloud.worker.handler import MessageHandler
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.picture import Pictures
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.uplink import follow_up_sender, reconciler, sender
from tests.films import chest, saved
from tests.processes import FULL_SIZE
from tests.stores import NORTH, add_lab, everything, judge, now, strike_out, webp, withdraw


class Ends:
    def __init__(self, new_settings, kind, folder, bundle, film):
        self._new_settings, self._kind, self._folder, self._film = new_settings, kind, folder, film
        self._cloud, self._device, self._wire = ExitStack(), ExitStack(), deque()
        self.rng, self.loss, self.bytes_sent, self._runs = random.Random(0), 0, 0, 0
        self._open_cloud(new_settings(kind), bundle)
        self.restore_device(None)

    def close(self):
        self._cloud.close()
        self._device.close()

    def _publish(self, topic, payload):
        self.bytes_sent += len(payload)
        if self.rng.random() >= self.loss:
            self._wire.append(Message(topic, payload))

    def _open_cloud(self, settings, bundle=None):
        self.store = self._cloud.enter_context(open_store(settings))
        if bundle:
            bundles.publish(self.store, bundle)
        self._worker = MessageHandler(self.store, self._publish)
        self._worker.refresh()

    def back_up(self):
        write_backup(self.store, file := self._folder / f"{self.rng.random()}", lambda _: None)
        return file

    def restore_cloud(self, file):
        self._cloud.close()
        restore_backup(settings := self._new_settings(self._kind), file, lambda _: None)
        self._open_cloud(settings)

    def copy_device(self):
        return shutil.copytree(self._state, self._folder / f"{self.rng.random()}")

    def restore_device(self, copy):
        self._device.close()
        self._runs, self._beats = self._runs + 1, 0
        (state := self._folder / f"state {self._runs}").mkdir()
        self._state = shutil.copytree(copy, state, dirs_exist_ok=True) if copy else state
        self.outbox = Outbox(self._device.enter_context(closing(Database(state))))
        health = Health(state, 0)
        self._sender = sender.Sender(self.outbox, NORTH, health, self._publish, lambda: None)

    def run(self, beats=3):
        for _ in range(beats):
            self._beats += 1
            said = {"run": str(self._runs), "beat": self._beats, "reads": vocabulary.latest()}
            self._publish(NORTH.topic(Kind.STATUS), heartbeat(**said).pack())
            self._sender.send_due(self._beats)
            while self._wire:
                message = self._wire.popleft()
                if message.topic.endswith((Kind.REPLY, Kind.NOTICE)):
                    self._sender.receive(message)
                    self._sender.send_due(self._beats)
                elif not message.topic.endswith(Kind.NEWS):
                    self._worker.handle([message])

    def film(self, number):
        key, (features, result, picture) = random.Random(number).randbytes(16).hex(), self._film
        provisional = result.model_copy(update={"case": key, "provisional": True})
        analysis = Analysis(replace(features, case=key), provisional, [[0]], picture)
        self.outbox.add_film(SourceFile(f"{number}.png", "1 1 1", {}), analysis)
        return key

    def answered(self, number):
        key = self.film(number)
        self.run(1)
        return self.case(key)

    def case(self, key):
        return cases.find(self.store, [Identity(NORTH, key)]).get(Identity(NORTH, key))

    def at_clinic(self, key):
        return self.outbox.exams.of_case(key)

    def assert_agree(self):
        assert devices.doubts(self.store, NORTH) == 0
        for case in everything(self.store):
            if exam := self.at_clinic(case.key):
                theirs, ours = exam.result, now(self.store, case).standing
                assert (theirs.headline, theirs.next_step) == (ours.headline, ours.next_step)
                assert (theirs.verdict, {*theirs.labs}) == (ours.verdict, {*ours.labs})
                assert {*exam.progress.steps} == {*follow_ups.steps_of(self.store, case)}


def heartbeat(**said):
    return made_up_heartbeat().model_copy(update={"faults": []} | said)


@pytest.fixture(scope="module")
def film(bundle, encoder):
    """A child's, so that it needs a clinician whatever the bundle is."""
    read = decode_film(saved(chest()))
    features = replace(encoder.encode(read, encoder.frame(read)), under_15=True)
    return features, Diagnoser(bundle).diagnose(features).result, Pictures(webp(8), webp(9))


@pytest.fixture
def ends(request, new_settings, tmp_path, bundle, film, monkeypatch):
    # The models stay out of the store, as each backup and restore would spend seconds on them.
    monkeypatch.setattr(bundles, "checked_files", lambda _: ())
    monkeypatch.setattr(models, "_fetched", lambda *_: Diagnoser(bundle))
    kind = getattr(request, "param", "local")
    with closing(Ends(new_settings, kind, tmp_path, bundle, film)) as both:
        yield both


def test_a_restored_device_gets_back_its_verdict_lab_result_and_steps(ends):
    case, copy = ends.answered(0), ends.copy_device()
    verdict = judge(ends.store, case, ["tuberculosis"], "A cavity").verdict
    add_lab(ends.store, case, "tuberculosis", False)
    ends.outbox.follow_ups.record(case.key, StepKind.SPUTUM_TAKEN, "S1")
    ends.run()
    ends.restore_device(copy)
    assert ends.at_clinic(case.key).result.verdict is None
    ends.run()
    exam = ends.at_clinic(case.key)
    assert (exam.result.verdict, exam.progress.steps[0].detail) == (verdict, "S1")
    ends.assert_agree()


@pytest.mark.parametrize("ends", ["local", "served"], indirect=True)
def test_a_restored_cloud_gets_back_its_cases_verdicts_and_erasures(ends):
    old, erased = ends.answered(0), ends.answered(1)
    judge(ends.store, old, [], "At first")
    backup = ends.back_up()  # with a notice that never reaches the clinic
    new, new_erased = ends.answered(2), ends.answered(3)
    verdicts = [
        judge(ends.store, each, ["tuberculosis"], "A cavity").verdict for each in (old, new)
    ]
    strike_out(ends.store, new, add_lab(ends.store, new, "pneumonia", True))
    add_lab(ends.store, old, "tuberculosis", True)
    ends.outbox.follow_ups.record(new.key, StepKind.REFERRED)
    for case in (erased, new_erased):
        reviews.erase(ends.store, case, "Admin")
    ends.run()

    ends.restore_cloud(backup)
    ends.run()
    assert [ends.case(each.key).verdict for each in (old, new)] == verdicts
    assert ends.case(new.key).picture
    assert any("A cavity" in event.detail for event in audit.history(ends.store, old))
    assert ends.case(old.key).id == old.id
    assert min(ends.case(new.key).id, ends.answered(4).id) > new_erased.id
    for case in (erased, new_erased):
        assert ends.case(case.key).state is State.ERASED
        assert ends.store.blobs.get(case_blob("features", *case.identity)) is None
    ends.assert_agree()


@pytest.mark.parametrize("is_snapshot", [False, True])
def test_a_verdict_after_a_restore_stands_though_the_clock_was_fast_before(
    ends, monkeypatch, is_snapshot
):
    class Fast(datetime):
        @classmethod
        def now(cls, _=None):
            return datetime.now(UTC) + timedelta(hours=2)

    case, backup = ends.answered(0), ends.back_up()
    with monkeypatch.context() as patch:
        patch.setattr(reviews, "datetime", Fast)
        patch.setattr(time, "time_ns", lambda: int(Fast.now().timestamp() * 1e9))
        judge(ends.store, case, [], "Clear")
        before = notices.pending(ends.store, case).number
        ends.run()
    if is_snapshot:  # the database's own, of which cxrelay knows nothing
        monkeypatch.setattr("cxrelay_cloud.store.backup._leap_ahead", lambda _: None)
    ends.restore_cloud(backup)
    verdict = judge(ends.store, case, ["tuberculosis"], "A cavity").verdict
    # A released device goes by the number alone.
    assert (notices.pending(ends.store, case).number > before) is not is_snapshot
    ends.run()
    assert ends.at_clinic(case.key).result.verdict == verdict
    assert notices.pending(ends.store, case) is None
    ends.assert_agree()


def test_a_more_urgent_result_comes_back_to_either_end(ends):
    case, backup, copy = ends.answered(0), ends.back_up(), ends.copy_device()
    diagnosis = now(ends.store, case).diagnosis
    urgent = {"review_reasons": (Review.URGENT,), "next_step": NextStep.SPUTUM_TEST}
    result = no_lower(diagnosis.result.model_copy(update=urgent), diagnosis.result)
    cases.revise(ends.store, {case: replace(diagnosis, result=result)}, notices.post_if_raised)
    for restore, older in ((ends.restore_cloud, backup), (ends.restore_device, copy)):
        ends.run()
        restore(older)
        ends.run()
        assert Review.URGENT in ends.at_clinic(case.key).result.review_reasons
        ends.assert_agree()


def test_ends_that_agree_spend_few_bytes_even_on_cases_that_one_has_lost_for_good(ends):
    ends.answered(0)
    ends.restore_device(None)
    keys = [ends.film(number) for number in range(1, 40)]
    ends.run()
    backup, lost = ends.back_up(), ends.answered(40)
    ends.outbox.replicas.erase_features(0)
    ends.restore_cloud(backup)
    ends.run()
    assert (ends.case(lost.key), all(map(ends.case, keys))) == (None, True)
    ends.assert_agree()

    ends.restore_device(ends.copy_device())
    ends.bytes_sent = 0
    ends.run(1)
    assert ends.bytes_sent < len(heartbeat().pack()) + 300


def test_a_device_can_erase_only_what_the_cloud_has_erased(ends):
    case = ends.answered(0)
    replicas.join(ends.store, NORTH, Swap(case=case.key, replica=Replica(erased="made up")))
    assert ends.case(case.key).state is State.OPEN


@pytest.mark.parametrize(("runs", "is_doubled"), [("aabbcc", False), ("abab", True)])
def test_two_devices_from_one_card_are_told_from_restarts(new_settings, runs, is_doubled):
    with open_store(new_settings("local")) as store:
        for run in runs:
            is_invited = devices.note_status(store, NORTH, heartbeat(run=run))
        (device,) = devices.fleet(store, None)
    assert (device.is_doubled, is_invited) == (is_doubled, not is_doubled)
    assert device.condition == ("at fault" if is_doubled else "online")


@pytest.mark.parametrize("seed", range(8 if FULL_SIZE else 1))
def test_both_ends_agree_after_any_history_on_a_link_that_loses_messages(ends, monkeypatch, seed):
    for module in (sender, reconciler, follow_up_sender):
        monkeypatch.setattr(module, "FIRST_WAIT_S", 1e6)
    rng, store = random.Random(seed), lambda: ends.store
    changes = (
        lambda case: judge(store(), case, rng.choice([[], ["tuberculosis"]]), "Seen"),
        lambda case: withdraw(store(), case),
        lambda case: add_lab(store(), case, "tuberculosis", rng.random() < 0.5),
        lambda case: [strike_out(store(), case, lab) for lab in now(store(), case).labs[:1]],
        lambda case: reviews.erase(store(), case, "Admin"),
    )
    turns = 60 if FULL_SIZE else 24
    backups, copies, films = [ends.back_up()], [None], []
    for turn in range(turns):
        ends.loss = 0.15
        films.append(ends.film(turn))
        if stored := everything(store()):
            rng.choice(changes)(rng.choice(stored[:8]))
        if ends.at_clinic(key := rng.choice(films)):
            ends.outbox.follow_ups.record(key, StepKind.REFERRED)
        ends.run(rng.randrange(2))
        match rng.randrange(10):
            case 0:
                backups.append(ends.back_up())
            case 1:
                copies.append(ends.copy_device())
            case 2:
                ends.restore_cloud(rng.choice(backups))
            case 3:
                ends.restore_device(rng.choice(copies))
    ends.loss = 0
    for turn in range(turns):  # as the watched folder is read again
        ends.film(turn)
    ends.run(5)
    assert all(map(ends.case, films))
    ends.assert_agree()
