from contextlib import closing

import pytest

from cxrelay.diagnosis import Diagnoser
from cxrelay.film import decode_film
from cxrelay_cloud.store import Store
from tests.films import chest, saved


@pytest.fixture(scope="session")
def features(encoder):
    film = decode_film(saved(chest()))
    return encoder.encode(film, encoder.frame(film))


@pytest.fixture(scope="session")
def diagnosis(bundle, features):
    return Diagnoser(bundle).diagnose(features)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "state")) as opened:
        yield opened
