import pytest

from cxrelay.errors import CxrelayError
from cxrelay.settings import BrokerSettings, load_settings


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
        ('wacth = "in"', "wacth: Extra inputs"),
        ('backend = "gpu"', "backend: Input should be 'cosim' or 'cpu'"),
        ("[broker]\nport = 70000", r"broker\.port"),
        ('[broker]\nhost = "mqtt://localhost"', r"broker\.host"),
        ('site = ""', "site: .*1 to 60 bytes"),
        ("site = clinic", "line 1"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_cause(tmp_path, text, cause):
    (file := tmp_path / "cxrelay.toml").write_text(text)
    with pytest.raises(CxrelayError, match=rf"cxrelay\.toml.*{cause}"):
        load_settings(file)


def test_tls_is_the_default_off_loopback():
    assert BrokerSettings(host="broker.invalid").uses_tls
    assert not BrokerSettings().uses_tls
