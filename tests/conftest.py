import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.rig import servers
from cxrelay.model.bundle import Bundle
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis.encoder import open_encoder
from tests.processes import Command, Mosquitto, or_skip, program

DATA = os.environ.get("CXRELAY_DATA")

# No test may find real credentials, or reach a real service with these.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= servers.DUMMY_AWS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}

# A shell starts a background job with Ctrl-C ignored, which the commands here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the data is at hand, everything else should be too."""
    report = yield
    if DATA and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Skipped although CXRELAY_DATA is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data():
    if not DATA:
        pytest.skip("set CXRELAY_DATA to the folder that holds xray/, views/ and dicom/")
    return Path(DATA)


@pytest.fixture(scope="session")
def bundle():
    return Bundle()


@pytest.fixture(scope="session")
def encoder(bundle):
    with open_encoder(bundle, "cpu") as opened:
        yield opened


@pytest.fixture
def start(tmp_path):
    """Starts `cxrelay` commands, and kills those that are left at the end."""
    started = []

    def run(*arguments, **environment):
        started.append(Command(arguments, tmp_path, tmp_path / f"{len(started)}.log", environment))
        return started[-1]

    yield run
    for command in started:
        command.kill()
        print(command.output)


@pytest.fixture(scope="session")
def postgres():
    with or_skip(servers.Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    with or_skip(servers.Seaweed) as server:
        yield server


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(program("mosquitto"), tmp_path)
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def new_settings(request, tmp_path_factory):
    """Settings of an empty store: `local` is SQLite and a folder, `served` PostgreSQL and S3."""

    def new(kind):
        settings = {"state": tmp_path_factory.mktemp("state")}
        if kind == "served":
            postgres, seaweed = map(request.getfixturevalue, ("postgres", "seaweed"))
            s3 = {"bucket": seaweed.new_bucket(), "endpoint": seaweed.endpoint}
            settings |= {"database": postgres.new_database(), "s3": s3}
        return Settings(**settings)

    return new
