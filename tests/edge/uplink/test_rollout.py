"""A device's real parts against a real store, with the link between them left out."""

from contextlib import closing, nullcontext
from functools import partial

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.rig.bundles import retrained
from cxrelay.errors import BoardError, CxrelayError
from cxrelay.model.bundle import HEAD_STACKER, MANIFEST, STEM, VIEW_CHECK, write_bundle
from cxrelay.protocol.orders import BundleFile, Order
from cxrelay.protocol.parcels import Offer, PieceRequest, Slot
from cxrelay.settings.schema import Settings
from cxrelay_cloud import parcels as cloud_parcels
from cxrelay_cloud.enrolment.authority import Authority
from cxrelay_cloud.enrolment.rollout import send, send_rollback
from cxrelay_cloud.store import bundles, open_store
from cxrelay_cloud.store.blobs import parcel_blob
from cxrelay_cloud.store.fleet import orders
from cxrelay_edge.analysis import encoder as encoding
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.analysis.installed import with_installed_bundle
from cxrelay_edge.analysis.running import RunningBundle
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.uplink import rollout
from cxrelay_edge.uplink.fetcher import Fetcher
from cxrelay_edge.uplink.rollout import Rollout
from cxrelay_edge.uplink.signers import signers
from cxrelay_hdl.cpu import CpuStem
from tests.stores import NORTH, SOUTH


class Device:
    def __init__(self, store, settings):
        self.store, self.settings, self.fetched = store, settings, []
        self.spoil = lambda piece: piece
        self.start()

    def start(self):
        state, self.asked = self.settings.state, []
        self.parcels = Parcels(state)
        self.running = RunningBundle(self.settings, partial(Analyser, secret=b"", state=state))
        keys = partial(signers, self.settings)
        self.rollout = Rollout(state, NORTH, keys, self.parcels, self.running)
        self.fetcher = Fetcher(self.parcels, self.asked.append, lambda: self.rollout.lacking)

    def given(self, parcel):
        """As a broker could, whatever the cloud has ordered."""
        self.parcels.begin(offer := Offer.of(Slot.ORDER, parcel))
        self.parcels.append(offer, parcel)
        self.parcels.finish(offer)
        return self.work()

    def hear(self, pieces=1000):
        order = orders.in_force(self.store, [NORTH])[NORTH]
        self.fetcher.receive(orders.offer_of(order).pack())
        return self.work(pieces)

    def work(self, pieces=1000):
        for _ in range(pieces):
            self.rollout.step()
            if not self.fetch_one():
                break
        self.rollout.step()
        return self.rollout.progress

    def fetch_one(self):
        self.fetcher.ask_due()
        if not self.asked:
            return False
        self.fetched.append(request := PieceRequest.model_validate_json(self.asked.pop()))
        self.fetcher.receive(self.spoil(cloud_parcels.piece(self.store, NORTH, request)).pack())
        return True

    @property
    def runs(self):
        assert with_installed_bundle(self.settings).bundle == self.running.bundle.folder
        return self.running.bundle.id


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    (made := Authority(tmp_path_factory.mktemp("authority"))).certificate()
    return made


@pytest.fixture(scope="module")
def newer(bundle, tmp_path_factory):
    return retrained(bundle, tmp_path_factory.mktemp("newer"), [STEM, HEAD_STACKER])


@pytest.fixture
def store(new_settings, newer):
    with open_store(new_settings("local")) as opened:
        bundles.publish(opened, newer)
        yield opened


@pytest.fixture
def device(store, authority, tmp_path):
    enrolled = {"ca_file": authority.certificate()}
    with closing(
        (made := Device(store, Settings(state=tmp_path, backend="cpu", broker=enrolled))).running
    ):
        yield made


def last_order(store):
    return store.blobs.get(parcel_blob(orders.in_force(store, [NORTH])[NORTH].parcel))


def test_a_device_fetches_only_what_it_lacks_once_through_a_restart_and_rolls_back(
    store, authority, device, bundle, newer
):
    order = send(store, authority, newer)
    assert not [each for each in order.files if "members" in each.slot]
    halfway = device.hear(pieces=10)
    assert (halfway.stage, 0 < halfway.percent < 100, device.runs) == ("fetching", True, bundle.id)
    device.start()
    assert (device.work().stage, device.runs) == ("done", newer.id)
    asked = {each.parcel for each in device.fetched}
    assert {it.slot for it in order.files if it.parcel in asked} == {STEM, HEAD_STACKER, MANIFEST}
    assert len(device.fetched) == len(set(device.fetched))

    rolled_out = last_order(store)
    for _ in range(2):  # a second rollback does not undo the first
        send_rollback(store, authority, newer.id)
        assert (device.hear().stage, device.runs) == ("done", bundle.id)
    device.start()
    assert "older than" in device.given(rolled_out).reason
    assert device.runs == bundle.id

    send(store, authority, newer)
    assert (device.hear().size, device.runs) == (0, newer.id)


def test_a_rollback_leaves_alone_a_device_that_never_changed_over(
    store, authority, device, newer, tmp_path
):
    send(store, authority, newer)
    device.hear()
    bundles.publish(store, third := retrained(newer, tmp_path / "third", [STEM]))
    send(store, authority, third)
    device.hear(pieces=5)
    send_rollback(store, authority, third.id)
    assert (device.hear().stage, device.runs, device.rollout.lacking) == ("done", newer.id, ())


def test_a_device_obeys_only_its_own_authoritys_orders_for_itself(
    store, authority, device, bundle, newer, tmp_path
):
    order = send(store, authority, newer)
    (other_fleet := Authority(tmp_path / "other")).certificate()
    sound = last_order(store)
    for parcel, cause in {
        order.pack(): "lacks the signature",
        b"\n" + order.pack(): "lacks the signature",
        sound.replace(newer.id.encode(), bundle.id.encode()): "lacks the signature",
        other_fleet.sign_order(order): "lacks the signature",
        authority.sign_order(order.model_copy(update={"site": SOUTH.site})): "another site",
        authority.sign_order(order.model_copy(update={"device": "2"})): "another site",
        authority.sign_order(order.model_copy(update={"format": 2})): "Upgrade",
    }.items():
        progress = device.given(parcel)
        assert (progress.stage, cause in progress.reason, device.fetched) == ("failed", True, [])
    assert (device.given(sound).stage, device.runs) == ("done", newer.id)


@given(st.integers(0), st.integers(1, 255))
def test_no_changed_byte_makes_another_order(authority, at, flip):
    order = Order(number=7, bundle="0" * 12, files=(BundleFile.packed(STEM, b"stem")[0],))
    parcel = bytearray(authority.sign_order(order))
    parcel[at % len(parcel)] ^= flip
    try:
        read = Order.verified(bytes(parcel), signers(Settings(signer=authority.certificate())))
    except CxrelayError:
        return
    assert read == order  # the end of base64 has bits to spare


def test_only_a_fleets_authority_is_a_signer_wherever_enrolment_put_it(authority, tmp_path):
    trustme.CA().cert_pem.write_to_path(hospitals := tmp_path / "hospital.pem")
    on_aws = {"ca_file": hospitals, "certificate": authority.folder / "device.pem"}
    assert signers(Settings(broker={"ca_file": hospitals})) == signers(Settings()) == []
    assert len(signers(Settings(broker=on_aws))) == 1


def test_altered_pieces_are_never_used_and_are_not_paid_for_without_end(
    store, authority, device, bundle, newer
):
    send(store, authority, newer)
    device.spoil = lambda piece: piece.model_copy(update={"content": piece.content[::-1]})
    progress = device.given(last_order(store))
    device.spoil = lambda piece: piece
    assert ("damaged or altered" in progress.reason, device.runs) == (True, bundle.id)
    send(store, authority, newer)
    assert (device.hear().stage, device.runs) == ("done", newer.id)


def test_a_bundle_that_fails_on_the_devices_own_backend_is_not_used(
    store, authority, device, bundle, newer, monkeypatch
):
    def board(backend, tflite, _port=None):
        is_new = backend != "cpu" and tflite == newer.read(STEM)
        if backend != "cpu" and is_unplugged:
            raise BoardError("No board.")
        return nullcontext(lambda image: CpuStem(tflite)(image) ^ is_new)

    monkeypatch.setattr(encoding, "open_stem", board)
    is_unplugged, device.settings = False, device.settings.model_copy(update={"backend": "fpga"})
    device.start()
    send(store, authority, newer)
    is_unplugged = True
    for _ in range(rollout.MOST_CRASHES + 1):
        with pytest.raises(BoardError):
            device.hear()
    is_unplugged = False
    for _ in range(2):  # it remembers
        progress = device.work()
        assert ("fpga gives wrong bytes" in progress.reason, device.runs) == (True, bundle.id)
        device.start()


def test_a_bundle_whose_view_check_does_not_run_is_not_used(
    store, authority, device, bundle, tmp_path
):
    files = {name: bundle.read(name) for name in bundle.manifest.sha256}
    fields = bundle.manifest.model_dump(exclude={"sha256"})
    broken = write_bundle(tmp_path / "new", files | {VIEW_CHECK: files[HEAD_STACKER]}, **fields)
    bundles.publish(store, broken)
    send(store, authority, broken)
    assert ("does not run" in device.hear().reason, device.runs) == (True, bundle.id)


def test_a_bundle_that_crashes_the_device_is_given_up(
    store, authority, device, bundle, newer, monkeypatch
):
    def crash(*_):
        raise SystemExit

    monkeypatch.setattr(RunningBundle, "install", crash)
    send(store, authority, newer)
    for _ in range(rollout.MOST_CRASHES):
        with pytest.raises(SystemExit):
            device.hear()
        device.start()
    assert ("stopped the device" in device.work().reason, device.runs) == (True, bundle.id)


@pytest.mark.parametrize("cause", ["Remove `bundle`", "knows no authority"])
def test_a_device_that_cannot_obey_says_why_and_fetches_no_file(
    store, authority, bundle, newer, tmp_path, cause
):
    pinned = {"bundle": bundle.folder, "signer": authority.certificate()}
    settings = Settings(state=tmp_path, backend="cpu", **pinned if "bundle" in cause else {})
    send(store, authority, newer)
    assert cause in (device := Device(store, settings)).given(last_order(store)).reason
    assert device.fetched == []
