import pytest

from cxrelay.imaging.reading import decode_film
from cxrelay.model.diagnosis import Diagnoser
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


@pytest.fixture(params=["local", "served"])
def settings(request, new_settings):
    return new_settings(request.param)


@pytest.fixture
def store(settings, bundle):
    with open_store(settings) as opened:
        yield with_manifest(opened, bundle)
