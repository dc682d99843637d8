from contextlib import closing

import pytest

from cxrelay_edge.storage.database import Database


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened
