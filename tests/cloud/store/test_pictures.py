from cxrelay.protocol.messages import WITHHELD, PicturePiece
from cxrelay.protocol.topics import Kind
from cxrelay_cloud.store.clinical import pictures, reviews
from tests.stores import add, now


def test_a_sharp_picture_that_is_withheld_is_no_longer_waited_for(store):
    reviews.ask_for_picture(store, case := add(store), "Reader")
    (piece,) = PicturePiece.split(case.key, WITHHELD)
    pictures.add_piece(store, case.address, Kind.SHARP, piece)
    assert pictures.why_not_sent(store, now(store, case).case) == pictures.WITHHELD_WORDS
