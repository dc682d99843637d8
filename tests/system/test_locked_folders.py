"""A folder that this user may not enter is never taken for an empty one."""

import os
import shutil
import subprocess

import pytest

from cxrelay_cloud.enrolment.authority import Authority
from tests.processes import CXRELAY, program


@pytest.fixture
def refusal(tmp_path):
    """What a command says while a folder is locked. Root gives up its right to ignore locks."""

    def run(locked, *arguments):
        command = [CXRELAY, *arguments]
        if os.geteuid() == 0:
            command[:0] = program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"
        locked.chmod(0)
        try:
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        finally:
            locked.chmod(0o700)
        assert done.returncode == 1, done.stdout
        return done.stderr

    return run


@pytest.fixture
def authority(tmp_path):
    (made := Authority(tmp_path / "cxrelay-state" / ".authority")).certify_broker(["127.0.0.1"])
    return made


@pytest.mark.parametrize(("lost", "cause"), [(False, "Permission denied"), (True, "is missing")])
def test_an_authority_out_of_reach_is_not_replaced(authority, refusal, tmp_path, lost, cause):
    (safe := tmp_path / "safe").mkdir()
    for name in ("ca.key", "ca.pem"):
        shutil.move(authority.folder / name, safe)
        (authority.folder / name).symlink_to((tmp_path / "unmounted" if lost else safe) / name)
    assert cause in refusal(safe, "authority", "127.0.0.1")
    assert (authority.folder / "ca.key").is_symlink()
    assert (authority.folder / "broker" / "ca.pem").read_bytes() == (safe / "ca.pem").read_bytes()


def test_a_certificate_that_cannot_be_found_to_revoke_is_not_replaced(authority, refusal):
    authority.issue("north/one")
    said = refusal(authority.folder / "issued", "enrol", "north", "one", "--replace")
    assert "Permission denied" in said


def test_export_does_not_say_that_a_locked_folder_has_no_database(refusal, tmp_path):
    (state := tmp_path / "locked" / "state").mkdir(parents=True)
    assert "Permission denied" in refusal(state.parent, "export", "--state", state)
