import json
from threading import Event
from types import SimpleNamespace

from cxrelay.settings.schema import Settings
from cxrelay_edge.health import Health
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.storage.site_profile import SiteProfile
from cxrelay_edge.uplink.checkups import check_up
from cxrelay_edge.uplink.heartbeat import HeartbeatSender
from tests.stores import made_up_bundle


def test_details_are_sent_when_they_change_and_when_the_cloud_may_lack_them(database, tmp_path):
    def details():
        sender.step(stop)
        return {"parcels", "refusals", "doctor"} & json.loads(sent.pop()).keys()

    sent, refusals, stop = [], {}, Event()
    stop.set()
    link = SimpleNamespace(ready=stop, connections=1, publish=lambda _, beat: sent.append(beat))
    health, parcels = Health(tmp_path), Parcels(tmp_path)
    running, rollout = SimpleNamespace(bundle=made_up_bundle()), SimpleNamespace(progress=None)
    parts = Outbox(database), health, link, parcels, SiteProfile(parcels, health), rollout
    sender = HeartbeatSender(Settings(), running, *parts, lambda _: refusals)

    assert (everything := details()) == {"parcels", "refusals", "doctor"}
    sender.tell_all_again()  # the answer to that very heartbeat
    assert details() == set()
    refusals["glare"] = 1
    assert (details(), details()) == ({"refusals"}, set())
    check_up(lambda: [("disk", "ok", "Room"), ("clock", "fail", "Wrong")], health, stop)
    assert ([each.check for each in health.concerns], details()) == (["clock"], {"doctor"})
    sender.tell_all_again()
    assert (details(), details()) == (everything, set())
