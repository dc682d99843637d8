"""The host's end of a board's serial line: one request at a time, sent until it is answered."""

import time
from collections.abc import Iterator
from contextlib import suppress

import serial
from serial.tools import list_ports

from cxrelay.errors import BoardError
from cxrelay_hdl.link.frames import (
    BAUD,
    END,
    GREETING,
    MAX_COMMAND_BYTES,
    VERSION,
    Receipt,
    frame,
    unframe,
)
from cxrelay_hdl.protocol import size_of, unpack

MAX_TIME_OUTS = 6  # for one request
MAX_DAMAGED = 30
FIRST_WAIT_S = 0.25  # it doubles at each time-out; a board needs some 30 ms
POLL_S = 0.05
MIN_COMMAND_BYTES = 64
MAX_FRAME_BYTES = 1 << 13  # twice the longest reply, all escaped
USB_PRODUCT = "ULX3S"
WHAT_TO_DO = "Check its cable, and that it holds the bitstream from `cxrelay hdl build`."


class ReplyParser:
    """Finds the replies in the bytes that arrive from the serial line, and counts damaged ones."""

    def __init__(self) -> None:
        self.damaged = 0
        self._pending = b""

    def __call__(self, received: bytes) -> Iterator[tuple[Receipt, bytes]]:
        *frames, pending = (self._pending + received).split(bytes([END]))
        self._pending = pending[-MAX_FRAME_BYTES:]
        for contents in map(unframe, filter(None, frames)):
            if contents and contents[0] != VERSION:
                raise BoardError(
                    f"The board holds version {contents[0]} of the design, and this cxrelay needs "
                    f"version {VERSION}. Load the bitstream from `cxrelay hdl build`."
                )
            if contents and len(contents) >= size_of(Receipt):
                yield unpack(Receipt, contents), contents[size_of(Receipt) :]
            else:
                self.damaged += 1


class SerialLink:
    def __init__(self, port: str | None) -> None:
        """With no port, it takes the one ULX3S that is plugged in."""
        self.name = port or _find_board()
        try:
            self._line = serial.Serial(
                self.name, BAUD, timeout=POLL_S, write_timeout=30, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise BoardError(
                f"Cannot open the board's port {self.name}: {error}. Check that it is plugged in, "
                "that no other program has it, and that this user may use it."
            ) from error
        # Or the USB chip holds back every reply for 16 ms. Only Linux's USB ports have the switch.
        with suppress(AttributeError, NotImplementedError, ValueError):
            self._line.set_low_latency_mode(True)
        self._replies, self._number = ReplyParser(), GREETING
        self._wait_s, self._chunk_bytes = FIRST_WAIT_S, MAX_COMMAND_BYTES

    def greet(self) -> Receipt:
        """Resets the core, and runs the self-test."""
        self._number = GREETING
        return self._request(b"")[0]

    def exchange(self, request: bytes, reply_size: int) -> bytes:
        """A `driver.Transport`."""
        reply = b""
        while request or len(reply) < reply_size:
            self._number = self._number % 255 + 1
            receipt, answers = self._request(request)
            if not receipt.greeted:
                raise BoardError(f"The board on {self.name} restarted. Check its power supply.")
            request, reply = request[receipt.taken :], reply + answers
            if len(reply) > reply_size or not (receipt.taken or answers):
                raise BoardError(f"The board on {self.name} is out of step. {WHAT_TO_DO}")
        return reply

    def close(self) -> None:
        self._line.close()

    def _request(self, commands: bytes) -> tuple[Receipt, bytes]:
        """Sends one request until it is answered. It holds fewer commands after time-outs."""
        self._replies.damaged = 0
        time_outs = 0
        started = time.monotonic()
        while time_outs < MAX_TIME_OUTS and (damaged := self._replies.damaged) < MAX_DAMAGED:
            request = frame(bytes([self._number]) + commands[: self._chunk_bytes])
            if reply := self._send_once(request, self._wait_s * 2**time_outs):
                if not time_outs:
                    self._chunk_bytes = min(2 * self._chunk_bytes, MAX_COMMAND_BYTES)
                    self._wait_s = max(FIRST_WAIT_S, 4 * (time.monotonic() - started))
                return reply
            if self._replies.damaged == damaged:
                time_outs += 1
                self._chunk_bytes = max(self._chunk_bytes // 4, MIN_COMMAND_BYTES)
        fault = "timed out" if time_outs == MAX_TIME_OUTS else "replies with bad checksums"
        raise BoardError(f"The board on {self.name} {fault}. {WHAT_TO_DO}")

    def _send_once(self, request: bytes, seconds: float) -> tuple[Receipt, bytes] | None:
        """Gives up early when a damaged reply has come, and the line is quiet again."""
        try:
            self._line.write(request)
            deadline = time.monotonic() + seconds
            damaged = self._replies.damaged
            while time.monotonic() < deadline:
                received = self._line.read(self._line.in_waiting or 1)
                for receipt, answers in self._replies(received):
                    if receipt.number == self._number:  # the others answer earlier repeats
                        return receipt, answers
                if not received and self._replies.damaged > damaged:
                    break
        except OSError as error:
            raise BoardError(
                f"The board on {self.name} was unplugged: {error}. Plug it in again."
            ) from error
        return None


def _find_board() -> str:
    found = [port.device for port in list_ports.grep(USB_PRODUCT)]
    if len(found) != 1:
        raise BoardError(
            f"The fpga backend needs one {USB_PRODUCT} board on USB, and found {len(found)}. "
            "Plug it in, or name its port with `serial_port` or CXRELAY_SERIAL_PORT."
        )
    return str(found[0])
