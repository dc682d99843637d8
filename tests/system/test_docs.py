"""The README's commands run as they are written, and the manual keeps up with the code."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from cxrelay.cli import SUBCOMMANDS, main
from cxrelay.settings.loading import all_keys
from cxrelay.settings.schema import Settings
from tests.films import another_chest, chest, dataset, dicom, saved
from tests.processes import program, results_in, wait_for

PROJECT = Path(__file__).parents[2]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")]
SERVICES = ("make demo", "cxrelay up")


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    return [line for block in blocks for line in block.splitlines()]


@pytest.fixture
def clone(tmp_path):
    """As `make setup` leaves one, with this environment for its own, and a user's films."""
    program("make")
    if not Path(sys.prefix, "bin", "activate").exists():
        pytest.skip("the README's commands need a virtual environment")
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy2(PROJECT / name, tmp_path)
    files = {
        ".venv/.demo": b"",
        ".venv/.everything": b"",
        "tests/test_one.py": b"def test_the_product_is_installed():\n    import cxrelay\n",
        "film.dcm": dicom(dataset(chest())),
        "more-films/one.png": saved(another_chest(0)),
        "labelled-films/normal/one.png": saved(another_chest(1)),
        "labelled-films/tuberculosis/one.png": saved(another_chest(2)),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for name in ("bin", "lib", "pyvenv.cfg"):
        (tmp_path / ".venv" / name).symlink_to(Path(sys.prefix, name))
    return tmp_path


def serve_a_film(script, clone, log):
    with subprocess.Popen(
        ["bash", "-ec", script], cwd=clone, stdout=log, stderr=log, start_new_session=True
    ) as service:
        try:
            wait_for(lambda: service.poll() is not None or "Ctrl-C" in read(log), 600)
            if service.poll() is None and (inbox := clone / "cxrelay-inbox").exists():
                shutil.copy(clone / "film.dcm", inbox)
                wait_for(lambda: results_in(clone))
        finally:
            os.killpg(service.pid, signal.SIGTERM)


def read(log):
    return Path(log.name).read_text()


def test_the_readmes_commands_run_as_written(clone, tmp_path_factory):
    setting_up, said = "", {}
    for line in commands_in(PROJECT / "README.md"):
        if line.startswith(". "):
            setting_up = f"{line}\n"
            continue
        with (tmp_path_factory.mktemp("log") / "log").open("w") as log:
            if line.startswith(SERVICES):
                serve_a_film(setting_up + line, clone, log)
            else:
                script = ["bash", "-ec", setting_up + line]
                done = subprocess.run(script, cwd=clone, stdout=log, stderr=log)
                assert done.returncode == 0, read(log)
        said[" ".join(line.split()[:2])] = read(log)

    expected = {
        "make demo": "RG3_UNCR.dcm: Not assessed",
        "cxrelay diagnose": "more-films/one.png: ",
        "cxrelay up": "Log in, once, with: http",
        "cxrelay evaluate": "Wrote report.html",
        "cxrelay export": results_in(clone)["film.dcm"]["case"],
        "make test": "1 passed",
    }
    assert said.keys() == expected.keys()
    for command, words in expected.items():
        assert words in said[command]
        assert "Traceback" not in said[command]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere_and_each_option_exists(page):
    for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}

    for line in (line for line in commands_in(page) if line.startswith("cxrelay ")):
        command, words = main, shlex.split(line, comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        known = {flag for option in command.params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_reference_has_every_command_and_setting():
    commands, settings = (
        (PROJECT / "docs" / "reference" / name).read_text()
        for name in ("commands.md", "settings.md")
    )
    assert [name for name in SUBCOMMANDS if not re.search(rf"`(cxrelay )?{name}\b", commands)] == []
    assert [key for key in all_keys(Settings) if not re.search(rf"`{key}[`.]", settings)] == []
