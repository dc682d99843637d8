"""Which brokers a device trusts, on Mosquitto with certificates from `openssl`."""

import subprocess

import pytest
import trustme

from cxrelay.network import trust
from cxrelay.network.link import Link
from cxrelay.settings.schema import BrokerSettings
from tests.processes import program, wait_for


@pytest.fixture
def authority(mosquitto, tmp_path, monkeypatch):
    """The broker's. As in most guides, it has no key usage, which a strict client insists on."""
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {new_key} -subj /CN=hospital -keyout ca.key -out ca.pem",
        f"req {new_key} -subj /CN=broker -keyout broker.key -out request",
        "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out broker",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True)
    mosquitto.kill()
    mosquitto.start(f"certfile {tmp_path}/broker", f"keyfile {tmp_path}/broker.key")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "ca.pem"


@pytest.fixture
def other_authority(tmp_path):
    trustme.CA().cert_pem.write_to_path(path := tmp_path / "other.pem")
    return path


def fault(mosquitto, **settings):
    with Link(BrokerSettings(port=mosquitto.port, tls=True, **settings), "echo", ["echo"]) as link:
        wait_for(lambda: link.fault or link.ready.is_set())
        return link.fault


def test_an_authority_from_plain_openssl_is_trusted(mosquitto, authority):
    assert fault(mosquitto, ca_file=authority) is None


def test_a_wrong_authority_or_host_name_is_refused(mosquitto, authority, other_authority):
    assert "certificate verify failed" in fault(mosquitto, ca_file=other_authority)
    assert "Hostname mismatch" in fault(mosquitto, ca_file=authority, host="localhost")


def test_the_systems_authorities_count_unless_others_are_named(
    mosquitto, authority, other_authority, tmp_path, monkeypatch
):
    monkeypatch.setattr(trust, "SYSTEM_LISTS", [tmp_path / "of another system", authority])
    assert fault(mosquitto) is None
    assert "certificate verify failed" in fault(mosquitto, ca_file=other_authority)
    monkeypatch.setenv("SSL_CERT_FILE", str(other_authority))
    assert "certificate verify failed" in fault(mosquitto)
