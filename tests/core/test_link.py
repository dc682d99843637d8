import pytest
import trustme

from cxrelay.link import Link
from cxrelay.settings import BrokerSettings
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
