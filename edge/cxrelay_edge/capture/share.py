"""A folder that may be a network share, on which any call can hang with no error."""

import errno
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from threading import Thread
from typing import Any

WAIT_S = 1.0  # then the caller gets on with other work
HUNG_S = 5.0  # with no progress
KEPT_S = 60.0  # a late answer that nobody has come back for


class NoAnswerError(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ETIMEDOUT, "its folder does not answer")


@dataclass
class _Call:
    outcome: Future[Any] = field(default_factory=Future)
    moved_at: float = field(default_factory=time.monotonic)


class Share:
    """Each call runs in a thread of its own, which cannot keep the device from stopping."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._calls: dict[Hashable, _Call] = {}

    @property
    def is_hung(self) -> bool:
        return any(time.monotonic() - call.moved_at > HUNG_S for call in self._running())

    def ask[Answer](self, key: Hashable, work: Callable[[], Answer]) -> Answer:
        """After a `NoAnswerError` the work goes on. Ask with the same key for its answer."""
        for old, call in list(self._calls.items()):
            if call.outcome.done() and time.monotonic() - call.moved_at > KEPT_S:
                del self._calls[old]
        if key not in self._calls and len(self._running()) < self._at_once:
            call = self._calls[key] = _Call()
            Thread(target=_run, args=(call, work), daemon=True).start()
            wait([call.outcome], WAIT_S)
        if key not in self._calls or not self._calls[key].outcome.done():
            raise NoAnswerError
        answer: Answer = self._calls.pop(key).outcome.result()
        return answer

    def note_progress(self, key: Hashable) -> None:
        """For long work to call, so that slow is not taken for hung."""
        if call := self._calls.get(key):
            call.moved_at = time.monotonic()

    def _running(self) -> list[_Call]:
        return [call for call in self._calls.values() if not call.outcome.done()]


def _run(call: _Call, work: Callable[[], object]) -> None:
    try:
        answer = work()
        call.moved_at = time.monotonic()
        call.outcome.set_result(answer)
    except Exception as error:
        call.outcome.set_exception(error)
