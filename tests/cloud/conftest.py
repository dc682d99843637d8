import pytest

from cxrelay.diagnosis import Diagnoser
from cxrelay.film import decode_film
from cxrelay.settings import Settings
from cxrelay_cloud.store import open_store
from tests.films import chest, saved
from tests.stores import with_manifest


@pytest.fixture(scope="session")
def features(encoder):
    film = decode_film(saved(chest()))
    return encoder.encode(film, encoder.frame(film))


@pytest.fixture(scope="session")
def diagnosis(bundle, features):
    return Diagnoser(bundle).diagnose(features)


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


@pytest.fixture(params=["local", "served"])
def settings(request, new_settings):
    return new_settings(request.param)


@pytest.fixture
def store(settings, bundle):
    with open_store(settings) as opened:
        yield with_manifest(opened, bundle)
