"""Enrolled devices, on Mosquitto with the settings in `deploy`, and on a mock of AWS IoT Core."""

import json
import os
import shutil
from contextlib import contextmanager

import boto3
import pytest
import trustme
from cryptography import x509
from moto.server import ThreadedMotoServer

from benchmarks.rig import servers
from cxrelay.errors import CxrelayError
from cxrelay.network.link import Link
from cxrelay.protocol.topics import FROM_DEVICES, TO_DEVICES, Address, Kind
from cxrelay.settings.loading import load_settings
from cxrelay_cloud.enrolment.authority import Authority
from cxrelay_cloud.enrolment.aws import IotCore
from cxrelay_edge.uplink.signers import signers
from tests.films import chest, saved
from tests.processes import cxrelay, free_port, or_skip, results_in, wait_for

ONE, OTHER = Address('St. Märy\'s "#2" /+', "room 1"), Address("North", "room 1")


@pytest.fixture
def authority(tmp_path):
    (made := Authority(tmp_path / "cxrelay-state" / ".authority")).certify_broker(["127.0.0.1"])
    return made


@pytest.fixture
def broker(authority):
    with or_skip(servers.Mosquitto, authority.folder) as server:
        yield server


@pytest.fixture
def settings_of(authority, broker, tmp_path):
    def issued(name):
        given, pem = authority.issue(str(name)), tmp_path / f"{free_port()}.pem"
        pem.write_bytes(given.certificate + given.key)
        broker.read_rules()
        files = {"port": broker.port, "ca_file": authority.folder / "ca.pem", "certificate": pem}
        return load_settings(None).broker.model_copy(update=files)

    return issued


@contextmanager
def connected(settings, client_id, *topics):
    with Link(settings, client_id, topics) as link:
        wait_for(link.ready.is_set)
        yield link


def is_turned_away(settings):
    with Link(settings, "stranger", ["#"]) as link:
        wait_for(lambda: link.fault or link.ready.is_set())
        return not link.ready.is_set()


def heard_until(link, last):
    topics = []
    while (topic := wait_for(lambda: link.receive(1)).topic) != last:
        topics.append(topic)
    return topics


def test_a_device_is_enrolled_served_and_revoked_by_the_commands_alone(start, tmp_path):
    def run(*arguments, **options):
        return cxrelay(*arguments, cwd=tmp_path, **options)

    run("authority", "127.0.0.1")
    run("enrol", ONE.site, ONE.device, "--out", "made")
    assert "is enrolled" in run("enrol", ONE.site, ONE.device, check=False).stderr
    assert (tmp_path / "made" / "device.pem").stat().st_mode & 0o077 == 0
    device = shutil.move(tmp_path / "made", tmp_path / "moved") / "device.toml"
    folder = tmp_path / "cxrelay-state" / ".authority"

    with or_skip(servers.Mosquitto, folder) as broker:
        there = {"CXRELAY_BROKER__PORT": broker.port, "CXRELAY_PROCESSES": 1}
        start(
            "worker", "--config", folder / "cloud" / "cloud.toml", CXRELAY_METRICS__PORT=0, **there
        )
        own = {"BROKER__PORT": broker.port, "BACKEND": "cpu", "DICOM__PORT": 0, "PAGE__PORT": 0}
        variables = {f"CXRELAY_{key}": str(value) for key, value in own.items()}
        edge = start("edge", "--config", device, **variables)
        edge.wait_for_output("Watching")
        (device.parent / "cxrelay-inbox" / "film.png").write_bytes(saved(chest()))
        assert wait_for(lambda: results_in(device.parent))["film.png"]["status"] == "ok"
        assert "It answers" in run("doctor", "--config", device, env=os.environ | variables).stdout
        assert json.loads(run("export").stdout)["site"] == ONE.site

        assert "no site named" in run("revoke", "St. Mary", ONE.device, check=False).stderr
        assert "no certificate in force" in run("revoke", ONE.site, "room 9", check=False).stderr
        run("revoke", ONE.site, ONE.device)
        edge.wait_for_output("closed the connection")
        run("enrol", ONE.site, ONE.device, "--out", "again")
        old, new = (
            load_settings(each).broker.model_copy(update={"port": broker.port})
            for each in (device, tmp_path / "again" / "device.toml")
        )
        with connected(new, "new", "#"):
            assert is_turned_away(old)


def test_a_client_with_no_certificate_or_a_strangers_is_turned_away(settings_of, tmp_path):
    trustme.CA().issue_cert(
        "127.0.0.1", common_name="cloud"
    ).private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "stranger.pem")
    ours = settings_of(ONE)
    assert not is_turned_away(ours)
    for change in ({"certificate": None}, {"certificate": pem}, {"tls": False}):
        assert is_turned_away(ours.model_copy(update=change))


def test_a_device_can_use_just_its_own_topics_and_those_one_way(settings_of):
    everything = [address.topic(kind) for address in (OTHER, ONE) for kind in Kind]
    with (
        connected(settings_of("cloud"), "cloud", "cxrelay/#") as cloud,
        connected(settings_of(ONE), "one", "#", "$SYS/#", "$share/guess/#") as device,
    ):
        for topic in [*everything, last := ONE.topic(Kind.PING)]:
            device.publish(topic, topic.encode() if topic != last else b"")
        assert {*heard_until(cloud, last), last} == set(map(ONE.topic, FROM_DEVICES))
        for topic in everything:
            cloud.publish(topic, b"")
        last = ONE.topic(Kind.PONG)
        assert {*heard_until(device, last), last} == set(map(ONE.topic, TO_DEVICES))


def test_a_device_enrolled_later_is_served_with_no_pattern_and_nobody_is_cut_off(
    settings_of, authority, broker, monkeypatch
):
    with connected(settings_of("cloud"), "cloud", "cxrelay/#") as cloud:
        monkeypatch.setattr(broker, "read_rules", lambda: None)  # run.sh must see to it
        with connected(settings_of(OTHER), "other", "#") as device:
            wait_for(lambda: (device.publish(OTHER.topic(Kind.PING), b""), cloud.receive(0.2))[1])
        assert cloud.connections == 1
    assert "%u" not in (authority.folder / "broker" / "acl").read_text()


def test_the_releases_certificates_get_rules_and_a_stray_space_gives_no_other_devices_topics(
    authority, settings_of, broker
):
    spaced = Address(OTHER.site, f"{OTHER.device} ")
    devices = {address: settings_of(address) for address in (OTHER, spaced)}
    (authority.folder / "broker" / "acl").unlink()  # the release wrote none
    authority.certify_broker(["127.0.0.1"])
    broker.kill()
    broker.start()
    with connected(settings_of("cloud"), "cloud", "cxrelay/#") as cloud:
        for address, settings in devices.items():
            with connected(settings, "device", "#") as device:
                for each in devices:
                    device.publish(each.topic(Kind.STATUS), b"")
                device.publish(last := address.topic(Kind.PING), b"")
                assert heard_until(cloud, last) == [address.topic(Kind.STATUS)]


@pytest.mark.parametrize("command", ["enrol", "revoke"])
def test_with_no_settings_and_no_cloud_here_nothing_is_made(command, tmp_path):
    done = cxrelay(command, "North", "room 1", cwd=tmp_path, check=False)
    assert ("--config" in done.stderr, list(tmp_path.iterdir())) == (True, [])


def test_the_broker_cuts_off_a_device_that_sends_too_much(settings_of):
    with (
        connected(settings_of("cloud"), "cloud", "cxrelay/#") as cloud,
        connected(settings_of(ONE), "one", "#") as device,
    ):
        device.publish(ONE.topic(Kind.PICTURE), bytes(64_000))
        assert len(wait_for(lambda: cloud.receive(1)).payload) == 64_000
        device.publish(ONE.topic(Kind.FEATURES), bytes(5_000_000))
        wait_for(lambda: device.fault)
        assert cloud.receive(0.2) is None


def test_names_too_long_for_a_certificate_are_refused_before_anything_is_written(tmp_path):
    done = cxrelay("enrol", "s" * 40, "d" * 40, cwd=tmp_path, check=False)
    assert ("Shorten" in done.stderr, list(tmp_path.iterdir())) == (True, [])


@pytest.fixture
def iot(monkeypatch):
    (server := ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    yield boto3.Session().client("iot")
    server.stop()


def test_on_aws_a_device_gets_a_certificate_under_the_policy_until_it_is_revoked(iot, tmp_path):
    def run(*arguments, **options):
        return cxrelay(*arguments, "--aws", cwd=tmp_path, **options)

    def states():
        return sorted(each["status"] for each in iot.list_certificates()["certificates"])

    for special in '*?$,"\\=<>;':
        with pytest.raises(CxrelayError, match="holds none of"):
            IotCore().issue(f"North{special}/room 1")
    assert "can take no rollout" in run("enrol", "North", "room 1").stdout
    assert [each.name for each in tmp_path.iterdir()] == ["north-room-1"]

    broker = load_settings(tmp_path / "north-room-1" / "device.toml").broker
    assert (broker.uses_tls, broker.ca_file, broker.port) == (True, None, None)
    assert broker.host.endswith("-ats.iot.us-east-1.amazonaws.com")
    assert (
        x509.load_pem_x509_certificate(broker.certificate.read_bytes()).subject.rfc4514_string()
        == "CN=North/room 1"
    )
    (certificate,) = iot.list_certificates()["certificates"]
    (policy,) = iot.list_attached_policies(target=certificate["certificateArn"])["policies"]
    assert (policy["policyName"], certificate["status"]) == ("cxrelay-device", "ACTIVE")

    run("enrol", "North", "room 1", "--replace", "--out", "renewed")
    assert states() == ["ACTIVE", "REVOKED"]
    assert "workers are not told" in run("revoke", "North", "room 1").stdout
    run("authority")
    assert states() == ["ACTIVE", "REVOKED", "REVOKED"]
    assert len(iot.list_targets_for_policy(policyName="cxrelay-cloud")["targets"]) == 1
    run("authority", "--replace")
    assert states() == ["ACTIVE", "REVOKED", "REVOKED", "REVOKED"]
    run("enrol", "North", "room 2")
    assert len(signers(load_settings(tmp_path / "north-room-2" / "device.toml"))) == 1
