"""What pip is told to install, checked against what is installed."""

import platform
import re
import shutil
import subprocess
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.processes import program

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def libraries():
    """Everything that any extra brings in, by name."""
    extras = PROJECT["optional-dependencies"].values()
    waiting = [(text, "") for group in (PROJECT["dependencies"], *extras) for text in group]
    seen, found = set(), {}
    while waiting:
        text, extra = waiting.pop()
        wanted = Requirement(text)
        name = canonicalize_name(wanted.name)
        if name == "cxrelay" or (wanted.marker and not wanted.marker.evaluate({"extra": extra})):
            continue
        found[name] = distribution(name)
        for its_extra in {"", *wanted.extras}:
            if (name, its_extra) not in seen:
                seen.add((name, its_extra))
                waiting += [(each, its_extra) for each in found[name].requires or ()]
    return found


def test_no_library_needs_a_compiler(libraries):
    """What was compiled on this machine is tagged `linux`; a published wheel is `manylinux`."""
    assert {"numpy", "pydicom", "pynetdicom"} <= set(libraries)
    assert [name for name, each in libraries.items() if "-linux_" in each.read_text("WHEEL")] == []


def test_every_library_is_pinned(libraries):
    pinned = re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.M)
    assert set(libraries) - set(pinned) == set()


def test_pip_make_and_the_container_agree_on_python():
    version = (ROOT / ".python-version").read_text().strip()
    assert platform.python_version().startswith(f"{version}.")
    assert version in SpecifierSet(PROJECT["requires-python"])
    assert f"FROM python:{version}-" in (ROOT / "deploy" / "Dockerfile").read_text()


@pytest.mark.parametrize(
    ("version", "is_kept"), [(sysconfig.get_python_version(), True), ("3.11", False)]
)
def test_make_replaces_a_venv_that_another_python_made(tmp_path, version, is_kept):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy2(ROOT / name, tmp_path)
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\necho 'pip 26.2 from here (python {version})'\n")
    python.chmod(0o755)
    for name in ("bin/pip", ".demo"):
        (tmp_path / ".venv" / name).touch()
    plan = subprocess.check_output([program("make"), "--dry-run", "demo"], cwd=tmp_path, text=True)
    assert ("venv --clear" not in plan, "'.[demo]'" not in plan) == (is_kept, is_kept)
