"""A pydicom decoder plugin for the JPEG variants that Pillow lacks, through imagecodecs.

pydicom's own plugin for 12-bit JPEG needs a library under the GPL.
"""

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

DECODERS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), "jpegls_decode"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"),
}
DECODER_DEPENDENCIES = dict.fromkeys(DECODERS, ("imagecodecs",))
# By the marker that starts a JPEG's frame.
PROCESSES = {
    0xC0: uid.JPEGBaseline8Bit,
    0xC1: uid.JPEGExtended12Bit,
    0xC3: uid.JPEGLossless,
    0xF7: uid.JPEGLSNearLossless,
}
JPEG_2000_OPENINGS = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")


def transfer_syntax_of(frame: bytes) -> uid.UID:
    """For a compressed frame whose file names none, or an uncompressed one."""
    if frame.startswith(JPEG_2000_OPENINGS):
        return uid.JPEG2000
    if not frame.startswith(b"\xff\xd8"):
        return uid.RLELossless
    at = 2
    while (marker := frame[at + 1]) not in PROCESSES:
        at += 2 + int.from_bytes(frame[at + 2 : at + 4])
    return PROCESSES[marker]


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    # libjpeg fills the rest of a cut-off image with grey and reports nothing.
    if b"\xff\xd9" not in source.rstrip(b"\0")[-16:]:
        raise ValueError("the JPEG data stops before its end marker")
    frame = getattr(imagecodecs, DECODERS[runner.transfer_syntax])(source)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    if frame.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if runner.transfer_syntax == uid.JPEGExtended12Bit:
            runner.set_option("photometric_interpretation", "RGB")
    return bytes(frame.tobytes())
