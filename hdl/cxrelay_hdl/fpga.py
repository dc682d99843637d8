"""The `fpga` backend: runs a stem on a board, over its serial port."""

import threading
from contextlib import suppress
from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from cxrelay.errors import BoardError
from cxrelay_hdl.compiler.program import compile_layers
from cxrelay_hdl.compiler.stem import read_stem
from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.link.driver import Driver
from cxrelay_hdl.link.self_test import self_test
from cxrelay_hdl.link.serial_link import SerialLink


class Board:
    """A function from an int8 image (H, W, C) to the stem's int8 output (h, w, c).

    It loads the weights once, and again after any fault. A call that raises `BoardError` may be
    made again.
    """

    def __init__(self, stem_tflite: bytes, port: str | None = None) -> None:
        self._layers = read_stem(stem_tflite)
        self._port = port
        self._lock = threading.RLock()
        self._link: SerialLink | None = None
        self._driver: Driver | None = self._connect()

    def __call__(self, image: NDArray[np.int8]) -> NDArray[np.int8]:
        with self._lock:
            # A run that does not finish leaves the core in the middle of a command.
            driver, self._driver = self._driver, None
            features = None
            if driver:
                with suppress(BoardError):  # it may have been off since the last film
                    features = driver(image)
            if features is None:
                driver = self._connect()
                features = driver(image)
            self._driver = driver
            return features

    def close(self) -> None:
        with self._lock:
            if self._link:
                self._link.close()
            self._link = self._driver = None

    def _connect(self) -> Driver:
        self.close()
        self._link = link = SerialLink(self._port)
        try:
            receipt = link.greet()
            size = Geometry(**{each.name: getattr(receipt, each.name) for each in fields(Geometry)})
            if receipt.signature != (right := self_test(size).signature):
                raise BoardError(
                    f"The board on {link.name} failed its self-test: its signature is "
                    f"{receipt.signature:08x}, not {right:08x}. Load the bitstream again; if it "
                    "still fails, replace the board."
                )
            return Driver(compile_layers(self._layers, size), link.exchange)
        except BaseException:
            self.close()
            raise
