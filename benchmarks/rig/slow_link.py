"""A TCP proxy on loopback that behaves like a poor link, and counts what crosses it."""

import contextlib
import queue
import socket
import threading
import time

BITS_A_SECOND = 20_000  # in each direction
ROUND_TRIP_S = 0.6
SEGMENT_BYTES = 500
HOST = "127.0.0.1"


class SlowLink:
    def __init__(self, far_port: int) -> None:
        self.is_slow = True
        self.bytes = {"up": 0, "down": 0}
        self.connected_at = self.busy_until = 0.0
        self.free_at = {"up": 0.0, "down": 0.0}  # when all that waits will have been sent
        self._far_port = far_port
        self._is_cut = False
        self._ends: list[socket.socket] = []
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        self._is_cut = True
        while self._ends:
            with contextlib.suppress(OSError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._is_cut, self.is_slow, self.bytes = False, True, {"up": 0, "down": 0}

    def _accept(self) -> None:
        while near := self._listener.accept()[0]:
            if self._is_cut:
                near.close()
                continue
            far = socket.create_connection((HOST, self._far_port))
            self.connected_at = time.monotonic()
            for source, sink, way in ((near, far, "up"), (far, near, "down")):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._ends.append(sink)
                in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                threading.Thread(
                    target=self._send, args=(source, way, in_flight), daemon=True
                ).start()
                threading.Thread(target=self._deliver, args=(in_flight, sink), daemon=True).start()

    def _send(
        self, source: socket.socket, way: str, in_flight: queue.SimpleQueue[tuple[float, bytes]]
    ) -> None:
        free_at = 0.0
        with contextlib.suppress(OSError):
            while segment := source.recv(SEGMENT_BYTES):
                self.bytes[way] += len(segment)
                now = time.monotonic()
                free_at = max(free_at, now) + 8 * len(segment) / BITS_A_SECOND
                if not self.is_slow:
                    free_at = 0
                self.free_at[way] = free_at
                due = free_at + ROUND_TRIP_S / 2
                in_flight.put((due, segment))
                self.busy_until = max(self.busy_until, now, due)
        in_flight.put((0, b""))

    @staticmethod
    def _deliver(in_flight: queue.SimpleQueue[tuple[float, bytes]], sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for due, segment in iter(in_flight.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(segment)
            sink.shutdown(socket.SHUT_RDWR)
