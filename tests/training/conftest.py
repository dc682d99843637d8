import pytest

from cxrelay.errors import CxrelayError


@pytest.fixture(scope="session")
def pretrained():
    """A backbone with its weights from Hugging Face."""
    from cxrelay_training.models.backbones import find_weights

    def find(name):
        try:
            return find_weights(name)
        except CxrelayError as error:
            pytest.skip(f"no model hub: {error}")

    return find
