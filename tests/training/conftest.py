import pytest

from cxrelay.errors import CxrelayError


@pytest.fixture(scope="session")
def backbones():
    from cxrelay_training.backbones import BACKBONES

    try:
        for backbone in BACKBONES.values():
            backbone.weights()
    except CxrelayError as error:
        pytest.skip(f"no model hub: {error}")
    return BACKBONES
