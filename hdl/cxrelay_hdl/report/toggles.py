"""Counts the bits that change in a data-aware PE and in a plain one, under MyHDL's simulator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from myhdl import Simulation, StopSimulation, delay
from numpy.typing import NDArray

from cxrelay_hdl.compiler.stem import Convolution
from cxrelay_hdl.cpu import CpuLayer
from cxrelay_hdl.rtl.paper.pe import pe, pe_wires
from cxrelay_hdl.rtl.primitives.wiring import bit, like

OPERATIONS = 100_000

type Sum = list[tuple[int, int]]
"""The activations and weights of one output."""


def sample_sums(layers: list[Convolution], maps: list[NDArray[np.int8]]) -> list[Sum]:
    """A random sample of all the layers' outputs. `maps` holds each layer's input, by film."""
    rng, sums = np.random.default_rng(0), []
    share = OPERATIONS / sum(layer.macs for layer in layers) / len(maps[0])
    for layer, films in zip(layers, maps, strict=False):
        kernels = layer.weights.reshape(len(layer.weights), -1)
        for windows in map(CpuLayer(layer).windows, films):
            for _ in range(rng.poisson(share * len(windows) * len(kernels))):
                window = windows[rng.integers(len(windows))].astype(int)
                kernel = kernels[rng.integers(len(kernels))]
                sums.append(list(zip(window.tolist(), kernel.tolist(), strict=True)))
    return sums


def toggles(sums: Sequence[Sum], *, data_aware: bool) -> Counter[str]:
    """How many bits change on each of the PE's wires, by the wire's name."""
    clk, first, own = bit(), bit(), pe_wires()
    pixel = like(own.pixel)
    weight = like(own.weight)
    counts = Counter[str]()
    wires = [(name, wire, (1 << len(wire)) - 1) for name, wire in vars(own).items()]

    def drive() -> Iterator[Any]:
        before = dict.fromkeys(vars(own), 0)
        for pairs in sums:
            for place, pair in enumerate(pairs):
                clk.next, first.next, (pixel.next, weight.next) = False, place == 0, pair
                yield delay(1)
                clk.next = True
                yield delay(1)
                for name, wire, mask in wires:
                    now = int(wire)
                    counts[name] += ((before[name] ^ now) & mask).bit_count()
                    before[name] = now
        raise StopSimulation

    Simulation(pe(clk, pixel, weight, first, own, data_aware), drive()).run(quiet=1)
    return counts
