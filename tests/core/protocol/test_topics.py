import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.protocol.topics import Address, Kind

NAMES = st.text("ab/+#%2F <é中$", min_size=1, max_size=20)


@given(NAMES, NAMES, st.sampled_from(Kind))
def test_any_name_stays_one_level_of_a_topic(site, device, kind):
    topic = Address(site, device).topic(kind)
    assert topic.count("/") == 4
    assert not set(topic) & set("+#")
    assert Address.parse(topic) == (Address(site, device), kind)


@pytest.mark.parametrize("site", ["%61", "", "a%0Ab", "x" * 61])
def test_a_topic_that_no_device_would_write_is_rejected(site):
    with pytest.raises(ValueError, match="name"):
        Address.parse(f"cxrelay/v1/{site}/device/features")
