from cxrelay.protocol.messages import WITHHELD
from cxrelay.protocol.topics import Kind
from cxrelay_cloud.store.clinical import pictures, reviews
from tests.stores import add, add_picture, now


def test_a_sharp_picture_that_is_withheld_is_no_longer_waited_for(store):
    reviews.ask_for_picture(store, case := add(store), "Reader")
    add_picture(store, case, WITHHELD, Kind.SHARP)
    assert pictures.why_not_sent(store, now(store, case).case) == pictures.WITHHELD_WORDS
