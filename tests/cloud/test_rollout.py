import pytest
from click.testing import CliRunner

from benchmarks.rig.bundles import retrained
from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.cli import main
from cxrelay.model.bundle import STEM
from cxrelay.protocol.orders import Order
from cxrelay.protocol.parcels import PieceRequest, parcel_id
from cxrelay.protocol.status import Concern, Heartbeat
from cxrelay.protocol.topics import Address
from cxrelay_cloud import parcels
from cxrelay_cloud.enrolment.authority import Authority
from cxrelay_cloud.enrolment.rollout import send
from cxrelay_cloud.store import bundles, open_store
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.worker import pacing
from tests.stores import NORTH, SOUTH

SECOND, OLD = Address(NORTH.site, "1"), Address("Old", "old")


def beat(number=1, **more):
    today = {"run": "a", "beat": number, "parcels": {"order": parcel_id(b"")}}
    return made_up_heartbeat().model_copy(update=today | more)


def test_the_command_reaches_the_devices_that_it_names_and_no_others(
    new_settings, bundle, tmp_path
):
    def run(*arguments):
        words = ["rollout", *arguments, "--state", settings.state]
        return CliRunner().invoke(main, list(map(str, words))).output

    def ordered():
        found = {Address(it.site, it.device): it.rollout for it in devices.fleet(store, None)}
        its = (found[each] for each in (NORTH, SECOND, SOUTH))
        return [each and "-" * each.is_rollback + each.bundle for each in its]

    settings, newer = new_settings("local"), retrained(bundle, tmp_path, [STEM])
    with open_store(settings) as store:
        bundles.publish(store, bundle)
        for each in (NORTH, SECOND, SOUTH):
            devices.note_status(store, each, beat())
        devices.note_status(store, OLD, beat(run=None, parcels={}))
        assert "holds no authority" in run("default")
        Authority(settings.state / ".authority").certificate()
        for arguments, cause in {
            (): "Give a bundle",
            (tmp_path,): "publish",
            ("--rollback",): "nothing to undo",
            ("default", "--site", "Nort"): "Did you mean North",
            ("default", "--site", ""): "no site",
            ("default", "--device", ""): "no device",
            ("default", "--device", "1"): "Add --site",
        }.items():
            assert cause in run(*arguments)
        assert ordered() == [None] * 3

        bundles.publish(store, newer)
        assert "to 1 device." in run("default", "--device", NORTH.device)
        assert ordered() == [bundle.id, None, None]
        assert "to 4 devices." in run("default")
        assert "to 2 devices." in run(tmp_path, "--site", NORTH.site)
        assert ordered() == [newer.id, newer.id, bundle.id]
        assert "2 devices back" in run("--rollback")
        assert ordered() == [f"-{newer.id}", f"-{newer.id}", bundle.id]
        (old,) = devices.fleet(store, frozenset({OLD.site}))
        assert (old.condition, "Upgrade" in old.rollout.reason) == ("at fault", True)


def test_an_order_is_announced_once_and_its_pieces_go_only_to_its_devices(store, bundle, tmp_path):
    (authority := Authority(tmp_path)).certificate()
    bundles.publish(store, bundle)
    for each in (NORTH, SOUTH):
        devices.note_status(store, each, beat())
    order = send(store, authority, bundle, NORTH.site)
    ((address, offer),) = parcels.new_orders(store)
    assert (address, list(parcels.new_orders(store))) == (NORTH, [])
    assert parcels.offers(store, NORTH, beat()) == [offer]
    assert parcels.offers(store, SOUTH, beat()) == []
    for parcel in (offer.parcel, order.files[0].parcel):
        request = PieceRequest(parcel=parcel, offset=0)
        assert parcels.piece(store, NORTH, request)
        assert not parcels.piece(store, SOUTH, request)
    assert Order.unverified(store.blobs.get(f"parcels/{offer.parcel}")) == order


def test_what_a_heartbeat_leaves_out_stands_until_it_changes_or_the_device_restarts(store):
    def hear(said, last):
        devices.note_status(store, NORTH, Heartbeat.model_validate_json(said.pack_after(last)))
        return devices.fleet(store, None)[0]

    told = {"refusals": {"glare": 2}, "doctor": [Concern(check="disk", level="fail", text="Full")]}
    first, second, third = beat(1, **told), beat(2, **told), beat(3, refusals={"glare": 2})
    assert [word in second.pack_after(first) for word in (b"glare", b"Full", b"order")] == [0] * 3
    hear(first, None)
    assert ((heard := hear(second, first)).heartbeat, heard.condition) == (second, "at fault")
    assert ((heard := hear(third, second)).heartbeat, heard.condition) == (third, "online")
    assert hear(beat(2, run="b", **told), second).heartbeat.refusals == {}


@pytest.mark.parametrize("rate", [pacing.AWS_A_SECOND, pacing.UNLIMITED])
def test_pieces_keep_within_the_brokers_quota_and_devices_take_turns(rate, monkeypatch):
    sent = []
    pacer = pacing.Pacer(lambda topic, _: sent.append(topic), rate)
    for topic in ("greedy/notice", "other/notice"):
        for number in [*range(100)] * 2:
            pacer.put(topic, bytes([number]))
    for tenth in range(11):
        monkeypatch.setattr(pacing.time, "monotonic", lambda now=100 + tenth / 10: now)
        pacer.send_due()
    assert len(sent) == pytest.approx(min(200, rate * (1 + pacing.BURST_S)), abs=1)
    assert sent[:2] == ["greedy/notice", "other/notice"]
