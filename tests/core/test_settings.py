from contextlib import nullcontext

import pytest

from cxrelay.errors import CxrelayError
from cxrelay.settings.loading import load_settings
from cxrelay.settings.schema import BrokerSettings


def test_the_environment_overrides_the_file_key_by_key(tmp_path, monkeypatch):
    file = tmp_path / "cxrelay.toml"
    file.write_text(
        'site = "Clínica"\r\nwatch = "in"\r\n[broker]\r\nport = 1\r\nkey = "k"', "utf-8-sig"
    )
    monkeypatch.setenv("CXRELAY_BROKER__PORT", "2")
    settings = load_settings(file)
    assert (settings.site, settings.broker.port) == ("Clínica", 2)
    assert (settings.watch, settings.broker.key) == (tmp_path / "in", tmp_path / "k")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('wacth = "in"', "wacth`: there is no such setting. Did you mean `watch`"),
        ('backend = "gpu"', "backend`: Input should be 'cosim', 'fpga' or 'cpu'"),
        ("[broker]\nport = 70000", r"broker\.port"),
        ('[broker]\nhost = "mqtt://localhost"', r"broker\.host"),
        ('site = ""', "site`: .*1 to 60 bytes"),
        ('[dicom]\nhost = "0.0.0.0"', "dicom`: off loopback, list the machines"),
        ('[dicom]\nsenders = ["CR1"]', "dicom`: 'CR1' is no sender such as"),
        ('[dicom]\nae_title = "A TITLE THAT IS TOO LONG"', r"dicom\.ae_title`: .*1 to 16"),
        ('[dicom]\naetitle = "X"', r"Did you mean `dicom\.ae_title`"),
        ('[page]\nhost = "0.0.0.0"', "page`: .*needs a password"),
        ('[page]\npassword = "short"', r"page\.password`: .*at least 8"),
        ('[pacs]\nhost = "pacs:104"', r"pacs\.host`: .*no scheme, port"),
        ('[broker]\nbackend = "cpu"', r"move `backend` above the first \[section\]"),
        ('[dicom]\nsenders = "10.0.0.5"', "senders`: give a list"),
        ('[s3]\nbucket = "s3://films"', "name alone"),
        ('site = "Hill\u00a0Clinic"', r"invisible U\+00A0"),
        ("site = clinic", "line 1"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(tmp_path, text, cause):
    (file := tmp_path / "cxrelay.toml").write_text(text)
    with pytest.raises(CxrelayError, match=rf"cxrelay\.toml.*{cause}"):
        load_settings(file)


def test_an_error_in_the_environment_names_the_variable(monkeypatch):
    monkeypatch.setenv("CXRELAY_DICOM__PORT", "many")
    with pytest.raises(CxrelayError, match="In CXRELAY_DICOM__PORT, "):
        load_settings(None)


def test_tls_is_the_default_off_loopback():
    assert BrokerSettings(host="broker.invalid").uses_tls
    assert not BrokerSettings().uses_tls


@pytest.mark.parametrize(
    ("written", "is_taken"),
    [
        ('host = "10.0.0.2"', False),
        ('url = "http://example.org"', False),
        ('url = "https://example.org/cxrelay"', False),
        ('host = "10.0.0.2"\ncertificate = "site.pem"', True),
        ('host = "0.0.0.0"\nurl = "https://example.org"', True),
        ('host = "0.0.0.0"\nurl = "http://localhost:8080"', True),
    ],
)
def test_a_dashboard_that_others_can_reach_needs_https(written, is_taken, tmp_path):
    (file := tmp_path / "cloud.toml").write_text(f"[dashboard]\n{written}")
    with nullcontext() if is_taken else pytest.raises(CxrelayError, match="`dashboard`"):
        assert load_settings(file).dashboard.host != "127.0.0.1"


def test_a_misspelt_variable_is_pointed_out_and_our_others_are_not(monkeypatch, caplog):
    for name in ("BROKER_HOST", "CACHE", "DATA", "CONFIG", "SOAK"):
        monkeypatch.setenv(f"CXRELAY_{name}", "x")
    load_settings(None)
    assert caplog.messages == [
        "CXRELAY_BROKER_HOST is no setting. Did you mean CXRELAY_BROKER__HOST?"
    ]
