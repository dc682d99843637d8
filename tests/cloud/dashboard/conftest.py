import pytest

from tests.dashboards import serving


@pytest.fixture
def settings(request, new_settings):
    return new_settings(getattr(request, "param", "local"))


@pytest.fixture
def site(settings, store, mosquitto):
    with serving(settings, store, mosquitto) as opened:
        yield opened
