import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from cxrelay.errors import CxrelayError
from cxrelay.settings.schema import BrokerSettings, Settings
from cxrelay_edge import doctor
from tests.processes import cxrelay, free_port


def examined(tmp_path, text):
    (file := tmp_path / "device.toml").write_text(f'backend = "cpu"\n{text}')
    done = cxrelay("doctor", "--config", file, check=False, cwd=tmp_path)
    assert "Traceback" not in done.stderr
    return done.returncode, dict(re.findall(r"FAIL +(\S+) +(.*)", done.stdout))


def test_a_sound_device_passes_and_is_not_disturbed(start_edge, start_worker, mosquitto, tmp_path):
    worker, edge = start_worker(), start_edge()
    worker.wait_until_healthy()
    assert edge.page
    assert examined(tmp_path, f"[broker]\nport = {mosquitto.port}") == (0, {})
    assert "closed the connection" not in edge.output


def test_each_fault_is_named_with_its_cure(bundle, mosquitto, tmp_path):
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    (tmp_path / "bundle" / "head.tflite").write_text("damaged")
    ours = trustme.CA().issue_cert("device", not_after=datetime.now(UTC) + timedelta(3))
    ours.private_key_and_cert_chain_pem.write_to_path(tmp_path / "device.pem")
    status, faults = examined(
        tmp_path,
        f"""bundle = "bundle"
        watch = "device.pem/films"
        min_free_mb = 1_000_000_000
        broker = {{ port = {mosquitto.port}, certificate = "device.pem" }}
        pacs = {{ host = "127.0.0.1", port = {free_port()}, ae_title = "PACS" }}""",
    )
    cures = {
        "bundle": "bundle again",
        "folders": "Mount the share",
        "disk": "Free some space",
        "certificates": "Get a new one",
        "broker": "under [broker]",
        "worker": "Mend the broker first",
        "PACS": "under [pacs]",
    }
    assert (status, set(faults)) == (1, set(cures))
    assert all(cure in faults[check] for check, cure in cures.items())


def test_a_clock_that_differs_from_the_clouds_is_wrong(start_worker, mosquitto, monkeypatch):
    class AnHourFast(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=1)

    start_worker().wait_until_healthy()
    monkeypatch.setattr(doctor, "datetime", AnHourFast)
    checks = doctor.Doctor(Settings(broker=BrokerSettings(port=mosquitto.port)))
    checks.broker()
    with pytest.raises(CxrelayError, match="timedatectl"):
        checks.clock()


def test_another_devices_certificate_is_named(tmp_path):
    theirs = trustme.CA().issue_cert("device", common_name="North/room 1")
    theirs.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "device.pem")
    settings = Settings(site="North", device="room 2", broker=BrokerSettings(certificate=pem))
    with pytest.raises(CxrelayError, match="is for North/room 1"):
        doctor.Doctor(settings).certificates()


def test_a_state_folder_that_is_not_encrypted_is_a_warning_and_no_failure():
    outcomes = doctor.Doctor(Settings(state="/dev/shm/not yet made")).outcomes(from_within=True)
    levels = {check: level for check, level, _ in outcomes}
    assert levels.pop("encryption") == "warn"
    assert levels == dict.fromkeys(("bundle", "folders", "disk", "certificates", "clock"), "ok")
