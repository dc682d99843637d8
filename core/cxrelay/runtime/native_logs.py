"""LiteRT and TensorFlow write notes straight to stderr, and have no setting that stops them."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import BinaryIO

STDERR = 2
MFD_CLOEXEC = 1
NATIVE_LOGS = re.compile(
    rb"^(INFO: |fully_quantize: |[IW]0000 |WARNING: All log messages).*\n", re.M
)

_one_at_a_time = RLock()


@contextmanager
def without_native_logs() -> Iterator[None]:
    """Whatever else any thread writes there meanwhile comes out at the end."""
    with _one_at_a_time, _file_in_memory() as caught, os.fdopen(os.dup(STDERR), "wb") as real:
        os.dup2(caught.fileno(), STDERR)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), STDERR)
            caught.seek(0)
            real.write(NATIVE_LOGS.sub(b"", caught.read()))


def _file_in_memory() -> BinaryIO:
    """Not a temporary file, because a device must start on a full disk.

    It calls the C library, because portable builds of Python have no os.memfd_create.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"stderr", MFD_CLOEXEC)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return os.fdopen(descriptor, "rb")
