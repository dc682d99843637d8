"""Tells glibc what to do with a large film's memory once it is freed."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """For a run over many films: fetching each one's memory anew takes a quarter of the time."""
    _set(M_TRIM_THRESHOLD, 256 << 20)
    _set(M_MMAP_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """For a small computer: each thread would otherwise hold on to a film's worth."""
    _set(M_MMAP_THRESHOLD, 4_000_000)


def _set(option: int, size: int) -> None:
    ctypes.CDLL(None).mallopt(option, size)
