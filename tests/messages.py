"""Messages as a later cxrelay might send them."""

import zlib

FLAGS_AT = 33


def with_flag(features, flag=128):
    message = bytearray(features.pack()[:-4])
    message[FLAGS_AT] |= flag
    return bytes(message) + zlib.crc32(message).to_bytes(4)
