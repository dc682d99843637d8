import random
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.protocol.parcels import PIECE_BYTES, Offer, Piece, PieceRequest, Slot, parcel_id
from cxrelay_edge.health import Health
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.storage.site_profile import UNREADABLE, SiteProfile
from cxrelay_edge.uplink import fetcher
from cxrelay_edge.uplink.fetcher import Fetcher
from tests.stores import made_up_bundle

CONTENT = random.Random(0).randbytes(5 * PIECE_BYTES + 7)


class Device:
    def __init__(self, state):
        self.parcels, self.asked = Parcels(state), []
        self.fetcher = Fetcher(self.parcels, self.asked.append)

    def offer(self, content):
        self.fetcher.receive(Offer.of(Slot.PROFILE, content).pack())

    def next_piece(self, content):
        if not self.asked:
            self.fetcher.ask_due()
        if not self.asked:
            return None
        request = PieceRequest.model_validate_json(self.asked.pop(0))
        part = content[request.offset : request.offset + PIECE_BYTES]
        return Piece(parcel=request.parcel, offset=request.offset, content=part).pack()

    def fetch(self, content, sent=None):
        self.offer(content)
        pieces = 0
        while piece := self.next_piece(sent or content):
            self.fetcher.receive(piece)
            pieces += 1
        return pieces


@pytest.fixture(scope="module", autouse=True)
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetcher, "LONGEST_WAIT_S", 0)
        yield


@given(st.lists(st.sampled_from(["arrives", "lost", "twice", "restart"]), max_size=12))
def test_a_parcel_arrives_whole_and_no_piece_is_fetched_again(tmp_path_factory, fates):
    device, arrived = Device(state := tmp_path_factory.mktemp("state")), 0
    for fate in fates:
        device.offer(CONTENT)
        if fate == "restart":
            device = Device(state)
        elif (piece := device.next_piece(CONTENT)) and fate != "lost":
            arrived += 1
            for _ in range(1 + (fate == "twice")):
                device.fetcher.receive(piece)
    device = Device(state)
    # A piece that has overtaken a lost one is not yet on disk.
    overtook = min(fates.count("lost"), 1 + fates.count("restart"))
    assert 6 <= arrived + device.fetch(CONTENT) <= 6 + overtook
    assert Parcels(state).read(Slot.PROFILE) == CONTENT


def test_a_damaged_parcel_replaces_nothing_and_the_empty_one_clears_the_slot(tmp_path):
    device = Device(tmp_path)
    device.fetch(b"first")
    device.fetch(CONTENT, sent=CONTENT[::-1])
    assert device.parcels.held["profile"] == parcel_id(b"first")
    assert (device.fetch(b""), device.parcels.read(Slot.PROFILE)) == (0, b"")


def test_a_device_stops_asking_for_a_parcel_that_nobody_sends(tmp_path):
    (device := Device(tmp_path)).offer(CONTENT)
    first = Piece(parcel=parcel_id(CONTENT), offset=0, content=CONTENT[:PIECE_BYTES]).pack()
    assert [device.next_piece(CONTENT) for _ in range(20)].count(first) == fetcher.MOST_TRIES
    assert device.next_piece(CONTENT) is None


def test_two_pieces_at_most_are_on_the_link_and_may_come_in_either_order(tmp_path, monkeypatch):
    clock = count(0, 1.0)
    monkeypatch.setattr(fetcher.time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(fetcher, "LONGEST_WAIT_S", 60)
    (device := Device(tmp_path)).offer(CONTENT)
    for _ in range(3):
        for _ in range(4):
            device.fetcher.ask_due()
        assert len(device.asked) == 2
        for piece in reversed([device.next_piece(CONTENT) for _ in range(2)]):
            device.fetcher.receive(piece)
    assert device.parcels.read(Slot.PROFILE) == CONTENT


def test_an_offer_for_a_slot_that_is_not_the_clouds_to_fill_is_ignored(tmp_path):
    device = Device(tmp_path)
    for slot in ("../outbox.db", "stem.tflite"):
        device.fetcher.receive(Offer.of(slot, CONTENT).pack())
    assert (device.next_piece(CONTENT), list(tmp_path.glob("*/*"))) == (None, [])


def test_a_device_follows_only_a_profile_that_it_can_read_and_that_fits_its_head(tmp_path):
    device, health, own = Device(tmp_path), Health(tmp_path), made_up_bundle().starting_profile
    profile, sent = SiteProfile(device.parcels, health), own.changed(named=())
    for content, followed, faults in [
        (sent.pack(), sent, []),
        (sent.changed(head_id="another").pack(), own, []),
        (sent.pack().replace(b'"format":1', b'"format":2'), own, [UNREADABLE]),
        (b"", own, []),
    ]:
        device.fetch(content)
        assert (profile(made_up_bundle()), health.faults) == (followed, faults)
