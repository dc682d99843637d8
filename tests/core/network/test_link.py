import gc
import socket
from contextlib import ExitStack

import psutil
import pytest
import trustme

from cxrelay.network import connection
from cxrelay.network.link import Link
from cxrelay.settings.schema import BrokerSettings
from tests.processes import wait_for


def test_the_link_subscribes_again_after_the_broker_restarts(mosquitto):
    with Link(BrokerSettings(port=mosquitto.port), "echo", ["echo"]) as link:
        wait_for(link.ready.is_set)
        mosquitto.kill()
        wait_for(lambda: not link.ready.is_set())
        link.publish("echo", b"while down")
        mosquitto.start()
        wait_for(link.ready.is_set)
        link.publish("echo", b"back")
        assert wait_for(lambda: link.receive(1)).payload == b"back"


@pytest.fixture
def secured(mosquitto, tmp_path):
    """A broker that asks for a certificate, and settings that hold one."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "both.pem"
    )
    mosquitto.kill()
    mosquitto.start(f"cafile {ca}", f"certfile {pem}", f"keyfile {pem}", "require_certificate true")
    return BrokerSettings(port=mosquitto.port, ca_file=ca, certificate=pem)


def test_messages_pass_over_tls(secured):
    with Link(secured, "echo", ["echo"]) as link:
        wait_for(link.ready.is_set)
        link.publish("echo", b"secret")
        assert wait_for(lambda: link.receive(1)).payload == b"secret"


def test_a_broker_that_cannot_be_verified_is_not_spoken_to(secured, caplog):
    with Link(secured.model_copy(update={"ca_file": None}), "echo", ["echo"]) as link:
        wait_for(lambda: "certificate verify failed" in caplog.text)
        assert not link.ready.is_set()


@pytest.fixture
def scripted():
    """Settings for a broker that the test plays, and a function that takes its next client."""

    def accept(*, grant):
        client = stack.enter_context(listener.accept()[0])
        client.recv(1000)
        client.sendall(b"\x20\x02\0\0")  # CONNACK
        number = client.recv(1000)[2:4]
        client.sendall(b"\x90\x03" + number + (b"\x01" if grant else b"\x80"))  # SUBACK
        return client

    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield BrokerSettings(port=listener.getsockname()[1]), accept


def test_a_refused_subscription_is_asked_for_again(scripted):
    settings, accept = scripted
    with Link(settings, "device", ["reply"]) as link:
        accept(grant=False)
        assert "does not allow" in wait_for(lambda: link.fault)
        accept(grant=True)
        wait_for(link.ready.is_set)


def test_a_broker_that_drops_messages_unacknowledged_does_not_silence_the_link(
    scripted, monkeypatch
):
    monkeypatch.setattr(connection, "STALL_S", 0.5)
    settings, accept = scripted
    with Link(settings, "worker", ["features"]) as link:
        accept(grant=True)
        wait_for(link.ready.is_set)
        for _ in range(2 * connection.IN_FLIGHT):
            link.publish("reply", b"throttled")
        again = accept(grant=True)
        wait_for(lambda: link.connections == 2 and link.ready.is_set())
        link.publish("reply", b"new")
        assert again.recv(1000).endswith(b"reply\0\x02new")


def test_a_link_that_comes_and_goes_leaks_no_sockets(scripted, monkeypatch):
    monkeypatch.setattr("cxrelay.network.link.FIRST_PAUSE_S", 0.01)
    settings, accept = scripted
    gc.disable()
    try:
        with Link(settings, "device", ["reply"]) as link:
            before = psutil.Process().num_fds()
            for number in range(1, 30):
                with accept(grant=True):
                    wait_for(lambda number=number: link.connections == number)
            assert psutil.Process().num_fds() < before + 10
    finally:
        gc.enable()


def test_a_renewed_certificate_is_used_with_no_restart(secured):
    good = secured.certificate.read_bytes()
    stranger = trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    secured.certificate.with_name("own.pem").write_bytes(stranger.bytes())
    own = secured.model_copy(update={"certificate": secured.certificate.with_name("own.pem")})
    with Link(own, "echo", ["echo"]) as link:
        wait_for(lambda: link.fault)
        own.certificate.write_bytes(good)
        wait_for(link.ready.is_set)
