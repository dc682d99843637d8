from contextlib import closing

import pytest

from cxrelay.film import decode_film
from cxrelay_cloud.ensemble import Ensemble
from cxrelay_cloud.store import Store
from tests.films import chest, saved


@pytest.fixture(scope="session")
def features(encoder):
    return encoder.encode("ab" * 16, encoder.frame(decode_film(saved(chest()))))


@pytest.fixture(scope="session")
def diagnosis(bundle, features):
    return Ensemble(bundle).diagnose(features)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "state")) as opened:
        yield opened
