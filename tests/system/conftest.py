import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.rig.servers import QUIET_CHROMIUM
from tests.processes import program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield (opened := playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM))
        opened.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def axe():
    folders = os.environ.get("NODE_PATH", "").split(os.pathsep)
    if not (
        found := [path for each in folders if (path := Path(each, "axe-core/axe.min.js")).exists()]
    ):
        pytest.skip("axe-core is not installed in NODE_PATH")
    return found[0].read_text()


@pytest.fixture
def start_edge(start, mosquitto):
    """A device on the test's broker, with settings as keywords: `dicom__port=0`."""

    def run(**settings):
        settings = {"broker__port": mosquitto.port, "backend": "cpu"} | settings
        settings = {"dicom__port": 0, "page__port": 0} | settings
        return start("edge", **{f"CXRELAY_{key.upper()}": value for key, value in settings.items()})

    return run


@pytest.fixture
def start_worker(start, mosquitto):
    return lambda: start("worker", CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_METRICS__PORT=0)
