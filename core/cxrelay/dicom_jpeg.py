"""A pydicom decoder plugin for the JPEG variants that Pillow lacks, through imagecodecs.

pydicom's own plugin for 12-bit JPEG needs a library under the GPL.
"""

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *JPEG_LS), ("imagecodecs",)
)


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    # libjpeg fills the rest of a cut-off image with grey and reports nothing.
    if b"\xff\xd9" not in source[-16:]:
        raise ValueError("the JPEG data stops before its end marker")
    is_ls = runner.transfer_syntax in JPEG_LS
    frame = imagecodecs.jpegls_decode(source) if is_ls else imagecodecs.jpeg8_decode(source)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    if frame.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if runner.transfer_syntax == uid.JPEGExtended12Bit:
            runner.set_option("photometric_interpretation", "RGB")
    return bytes(frame.tobytes())
