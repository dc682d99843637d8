"""Replaces the way that MyHDL reads Python's call stack, to make it fast and repeatable.

For every block and process, MyHDL calls `inspect.stack()` to read its caller's variables. That
looks up the source text of every frame on the stack. For a frame with no file, as pytest-xdist and
`python -m` have, it searches all loaded modules, every time. MyHDL needs only the nearest frames'
variables and function names, so that is all it gets here.

It also names signals and orders logic by the order of those variables, which differs between
versions of Python. Here they are sorted by name.
"""

import inspect
import sys
from itertools import islice
from traceback import walk_stack
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple

from myhdl import _block, _instance, _misc, _simulator

STACK_DEPTH = 6
"""The most frames that MyHDL reads, in `_block._getCallInfo`."""


class SortedFrame:
    def __init__(self, frame: FrameType) -> None:
        self._frame, self.f_globals = frame, frame.f_globals

    @property
    def f_locals(self) -> dict[str, Any]:
        return dict(sorted(self._frame.f_locals.items()))


class FrameInfo(NamedTuple):
    """The first fields of an `inspect.FrameInfo`. MyHDL reads them by position."""

    frame: SortedFrame
    filename: str
    lineno: int
    function: str


def install() -> None:
    """Only MyHDL's own modules see the change."""
    replacements = {
        "stack": lambda: _outer_frames(sys._getframe(1)),
        "getouterframes": _outer_frames,
    }
    for module in (_block, _instance, _misc):
        module.inspect = SimpleNamespace(**vars(inspect) | replacements)


def restart_block_numbers() -> None:
    """MyHDL numbers blocks from the start of the process, and those numbers are in the Verilog."""
    _block._name_set.clear()
    for kind in _simulator._blocks:
        kind.calls = 0


def _outer_frames(nearest: FrameType) -> list[FrameInfo]:
    return [
        FrameInfo(SortedFrame(frame), frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in islice(walk_stack(nearest), STACK_DEPTH)
    ]
