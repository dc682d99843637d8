"""The worker behind a real Mosquitto, with the test as its device."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import pytest

from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.network.link import Link
from cxrelay.network.receive_queue import Message
from cxrelay.protocol import messages, vocabulary
from cxrelay.protocol.messages import PicturePiece, Reply
from cxrelay.protocol.parcels import Offer, Piece, PieceRequest, parcel_id
from cxrelay.protocol.status import Pong
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay.result import Review
from cxrelay.settings.schema import BrokerSettings
from cxrelay_cloud.store import bundles, cases
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.calibration import profiles
from cxrelay_cloud.store.clinical import reviews
from cxrelay_cloud.store.fleet import devices, held
from cxrelay_cloud.worker import loop, models
from cxrelay_cloud.worker.handler import MessageHandler
from tests.dashboards import serving
from tests.messages import with_flag
from tests.processes import wait_for
from tests.stores import NORTH, add, everything, now, variant


class Device:
    def __init__(self, link, address):
        self.link, self.address = link, address

    def send(self, payload, kind=Kind.FEATURES):
        self.link.publish(self.address.topic(kind), payload)

    def hear(self, model=Reply):
        return model.model_validate_json(wait_for(lambda: self.link.receive(1)).payload)

    def ask(self, payload, kind=Kind.FEATURES):
        self.send(payload, kind)
        return self.hear()

    def result_of(self, features):
        """As today's device reads it, which undoes any rewording."""
        return vocabulary.read_reply(self.ask(features.pack()).pack()).result


@pytest.fixture
def settings(request, new_settings):
    return new_settings(getattr(request, "param", "local"))


@pytest.fixture
def connect(mosquitto):
    @contextmanager
    def connected(address):
        topics = [address.topic(kind) for kind in (Kind.REPLY, Kind.PONG)]
        with Link(BrokerSettings(port=mosquitto.port), str(address), topics) as link:
            wait_for(link.ready.is_set)
            yield Device(link, address)

    return connected


@pytest.fixture
def worker(mosquitto, store, bundle, monkeypatch):
    """Subscribed, but not yet at work."""
    monkeypatch.setattr(loop, "REFRESH_S", 0.1)
    with store.writing() as db:
        db.exec_driver_sql("DELETE FROM bundles")
    models.publish(store, bundle)
    with loop.open_worker(BrokerSettings(port=mosquitto.port), store) as opened:
        wait_for(opened.link.ready.is_set)
        yield opened


@contextmanager
def at_work(worker):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(worker.run, stop := Event())
        try:
            yield
        finally:
            stop.set()
        running.result()


@pytest.fixture
def device(worker, connect):
    with connect(NORTH) as connected, at_work(worker):
        yield connected


def numbered(features, number):
    return replace(features, case=f"{number:032x}")


def test_a_case_is_stored_before_it_is_answered_and_once_however_often_it_comes(
    device, store, features, diagnosis
):
    assert device.result_of(features) == diagnosis.result
    (case,) = everything(store)
    assert now(store, case).diagnosis == diagnosis
    assert store.blobs.get(case_blob("features", NORTH, features.case)) == features.pack()
    assert device.result_of(features) == diagnosis.result
    assert everything(store) == [case]


def test_a_clear_case_goes_to_review_once_the_device_says_that_it_suspected_it(
    device, store, features
):
    clear = now(store, add(store, "normal", key=features.case))
    assert device.result_of(features) == clear.diagnosis.result
    revised = device.result_of(replace(features, suspected_before=True))
    assert revised.needs_clinician
    assert [each.result for _, each in cases.all_diagnoses(store, clear.case)] == [
        clear.diagnosis.result,
        revised,
    ]
    assert device.result_of(features) == revised


def test_an_erased_case_does_not_come_back(device, store, features):
    device.ask(features.pack())
    reviews.erase(store, *everything(store), "Admin")
    for again in (
        features,
        replace(features, suspected_before=True),
        replace(features, stem=b"another!"),
    ):
        assert "erased" in device.ask(again.pack()).reason
    assert "erased" in device.ask(with_flag(features)).reason
    assert devices.fleet(store, None)[0].too_new == 0
    assert everything(store) == []
    assert store.blobs.get(case_blob("features", NORTH, features.case)) is None


def test_malformed_messages_are_counted_answered_by_name_and_stop_nothing(device, store, features):
    whole = features.pack()
    device.link.publish("cxrelay/v1/%61/b/features", whole)
    for kind, payload in {
        Kind.FEATURES: b"",
        Kind.STATUS: b"[" * 60_000,
        Kind.RECEIPT: b"{}",
    }.items():
        device.send(payload, kind)
    named = {
        whole[:30]: "cut short",
        whole[:-1]: "checksum",
        whole + bytes(1_000_000): "over the limit",
        b"\x00" + whole[1:]: "format 0",
        replace(features, coded=features.coded[:-3]).pack(): "coded features",
        replace(features, coded=bytes(63_000)).pack(): "coded features",
    }
    for payload, cause in named.items():
        reply = device.ask(payload)
        assert (reply.case, reply.status) == (features.case, "refused")
        assert cause in reply.reason
    assert (
        device.ask(PicturePiece(features.case, 0, 1, b"x").pack(), Kind.PICTURE).status == "refused"
    )

    wait_for(lambda: [each.malformed for each in devices.fleet(store, None)] == [10])
    assert everything(store) == []
    assert device.ask(whole).status == "diagnosed"


def test_an_unknown_stem_is_held_and_diagnosed_when_its_bundle_comes(
    device, store, bundle, features, tmp_path
):
    newer = variant(bundle, tmp_path / "newer", margin=0.01)
    assert device.ask(replace(features, stem=newer.stem_id).pack()).status == "held"
    assert (everything(store), devices.fleet(store, None)[0].held) == ([], 1)

    models.publish(store, newer)
    assert device.hear().result.bundle == newer.id  # and the device has not sent it again
    assert device.ask(numbered(features, 1).pack()).result.bundle == bundle.id
    device.send(b"", Kind.PING)
    assert set(device.hear(Pong).stems) >= {bundle.stem_id.hex(), newer.stem_id.hex()}
    assert devices.fleet(store, None)[0].held == 0


@pytest.mark.parametrize("settings", ["local", "served"], indirect=True)
def test_what_a_later_device_sends_is_held_and_the_fleets_page_says_what_to_upgrade(
    device, store, settings, mosquitto, features
):
    later = b"\xff" + numbered(features, 1).pack()[1:]
    for payload in (with_flag(features), later, later + bytes(100_000)):
        reply = device.ask(payload)
        assert (reply.status, reply.case) == ("held", messages.named_case(payload))
    assert device.ask(later, Kind.PICTURE).status == "held"
    (listed,) = devices.fleet(store, None)
    assert (listed.too_new, listed.held, listed.malformed, everything(store)) == (2, 0, 0, [])
    with serving(settings, store, mosquitto) as site:
        page = site.browser(site.user()).get("/fleet").text
    assert "2 held: this device is newer than the cloud. Upgrade cxrelay on the workers." in page


def test_an_upgraded_worker_diagnoses_what_an_earlier_one_held(
    worker, connect, store, features, monkeypatch
):
    with connect(NORTH) as device:
        with monkeypatch.context() as patch:
            patch.setattr(held, "TOO_NEW", "newer than format 0, flags 0")
            held.hold_too_new(store, Identity(NORTH, features.case), features.pack())
            held.hold_too_new(store, Identity(NORTH, "e" * 32), bytes(100_000))
        with at_work(worker):
            assert device.hear().result.case == features.case
            wait_for(lambda: not devices.fleet(store, None)[0].too_new)


def test_a_device_is_answered_as_the_release_until_it_says_that_it_reads_more(
    device, store, features, monkeypatch
):
    monkeypatch.setattr(vocabulary, "ADDITIONS", [vocabulary.NewReason(2, Review.CHILD)])
    child = replace(features, under_15=True).pack()
    assert Review.CHILD not in device.ask(child).result.review_reasons
    for reads in (2, 1):
        device.send(made_up_heartbeat().model_copy(update={"reads": reads}).pack(), Kind.STATUS)
        result = device.ask(child).result
        assert result.needs_review
        assert (Review.CHILD in result.review_reasons) == (reads == 2)
        assert devices.fleet(store, None)[0].is_older == (reads == 1)


def test_a_stem_is_still_served_once_an_upgrade_has_shipped_another(
    worker, connect, store, settings, bundle, features, tmp_path
):
    shipped = variant(bundle, tmp_path / "shipped", margin=0.01)
    upgraded = type(settings).model_construct(_fields_set=set(), bundle=shipped.folder)
    models.publish_at_start(store, upgraded)
    with connect(NORTH) as device, at_work(worker):
        assert device.ask(features.pack()).result.bundle == bundle.id
        newer = replace(numbered(features, 1), stem=shipped.stem_id)
        assert device.ask(newer.pack()).result.bundle == shipped.id


@pytest.fixture
def earlier(bundle, tmp_path, monkeypatch):
    """A bundle with another stem, shipped beside today's."""
    monkeypatch.setattr(models, "SHIPPED", tmp_path / "bundles")
    return variant(bundle, models.SHIPPED / "0.1", margin=0.01)


def test_an_earlier_shipped_bundle_is_offered_and_published_when_a_case_needs_it(
    earlier, device, store, bundle, features
):
    device.send(b"", Kind.PING)
    assert set(device.hear(Pong).stems) == {bundle.stem_id.hex(), earlier.stem_id.hex()}
    assert list(bundles.manifests(store)) == [bundle.id]
    assert device.ask(replace(features, stem=earlier.stem_id).pack()).result.bundle == earlier.id
    assert list(bundles.manifests(store)) == [bundle.id, earlier.id]


def test_a_shipped_bundle_never_replaces_one_that_was_just_published(earlier, store, tmp_path):
    not_refreshed = models.Models(store)
    models.publish(store, chosen := variant(earlier, tmp_path / "chosen", threshold=0))
    assert not_refreshed.diagnoser(NORTH.site, earlier.stem_id).bundle.id == chosen.id
    bundles.publish(store, earlier, replace=False)
    assert bundles.served(store).general == {earlier.stem_id: chosen.id}


def test_a_site_can_have_its_own_copy_of_a_shipped_bundle_before_any_case(earlier, store, tmp_path):
    models.publish(store, own := variant(earlier, tmp_path / "own", threshold=0), NORTH.site)
    served = bundles.served(store)
    assert [served.at(site)[own.stem_id] for site in ("North", "South")] == [own.id, earlier.id]


def test_a_site_with_a_bundle_of_its_own_is_diagnosed_by_it(
    worker, connect, store, bundle, features, tmp_path
):
    models.publish(store, own := variant(bundle, tmp_path / "own", threshold=0), NORTH.site)
    with connect(NORTH) as north, connect(Address("South", "1")) as south, at_work(worker):
        assert north.ask(features.pack()).result.bundle == own.id
        assert south.ask(features.pack()).result.bundle == bundle.id


def test_a_damaged_bundle_holds_its_own_cases_and_no_others(
    worker, connect, store, bundle, features, tmp_path
):
    models.publish(store, newer := variant(bundle, tmp_path / "newer", margin=0.01))
    store.blobs.put(f"bundles/{newer.id}/stacker.tflite", b"damaged")
    with connect(NORTH) as device, at_work(worker):
        assert device.ask(replace(features, stem=newer.stem_id).pack()).status == "held"
        assert device.ask(numbered(features, 1).pack()).status == "diagnosed"
    assert devices.fleet(store, None)[0].held == 1


def test_a_flooding_device_delays_another_by_one_batch_at_most(
    worker, connect, store, features, monkeypatch
):
    monkeypatch.setattr(loop, "FINISH_S", 600)  # or a slow machine would leave the queue
    with connect(Address("flood", "1")) as flooder, connect(NORTH) as device:
        for number in range(300):
            flooder.send(numbered(features, number).pack())
        wait_for(lambda: worker.link.inbox.size > 300 * (500 + len(features.pack())))
        before = worker.link.inbox.size
        device.send(features.pack())
        wait_for(lambda: worker.link.inbox.size > before)
        with at_work(worker):
            assert device.hear().status == "diagnosed"
    (case,) = cases.find(store, [Identity(NORTH, features.case)]).values()
    assert case.id <= loop.BATCH
    assert len(everything(store)) == 301  # it finished its queue before it stopped


def test_a_revoked_device_is_not_heard_even_while_it_is_connected(worker, connect, store, features):
    devices.set_revoked(store, gone := Address("gone", "1"), True)
    with connect(gone) as revoked, connect(NORTH) as device:
        revoked.send(features.pack())
        wait_for(lambda: worker.link.inbox.size)
        with at_work(worker):
            device.ask(features.pack())
        assert revoked.link.receive(0.2) is None
    assert [case.address for case in everything(store)] == [NORTH]


@pytest.mark.parametrize("settings", ["served"], indirect=True)
@pytest.mark.parametrize("part", ["postgres", "seaweed"])
def test_nothing_is_answered_during_an_outage_and_all_of_it_after(
    device, store, features, part, request, caplog
):
    assert device.ask(numbered(features, 0).pack()).status == "diagnosed"
    (server := request.getfixturevalue(part)).kill()
    try:
        device.send(features.pack())
        wait_for(lambda: "Nothing is answered" in caplog.text)
        assert device.link.receive(1.5) is None
    finally:
        server.start()
    assert device.hear().case == features.case
    assert len(everything(store)) == 2


def test_a_profile_goes_only_to_a_device_of_its_site_that_can_take_it(store, bundle, worker):
    profile, heard = bundle.starting_profile.changed(named=()), []
    profiles.approve(store, NORTH.site, profile, "Ada", "")
    handler = MessageHandler(store, lambda topic, payload: heard.append((topic, payload)))
    released = made_up_heartbeat()
    slots = {"profile": parcel_id(b""), "a later one": parcel_id(b"")}
    upgraded = released.model_copy(update={"stem": bundle.stem_id.hex(), "parcels": slots})
    request = PieceRequest(parcel=parcel_id(profile.pack()), offset=0)

    def answers(address, beat):
        heard.clear()
        sent = {Kind.STATUS: beat, Kind.RECEIPT: request}
        handler.handle([Message(address.topic(kind), it.pack()) for kind, it in sent.items()])
        return [payload for topic, payload in heard if topic == address.topic(Kind.NOTICE)]

    assert answers(NORTH, released) == answers(Address("South", "1"), upgraded) == []
    offer, piece = answers(NORTH, upgraded)
    assert Offer.model_validate_json(offer).parcel == request.parcel
    assert Piece.model_validate_json(piece).content == profile.pack()
