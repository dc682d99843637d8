"""The figures of `cxrelay hdl report`, from the design's own counters on real films."""

import logging
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.imaging.reading import read_film
from cxrelay.imaging.view_check import checked_frame
from cxrelay.model.bundle import LUNG_FINDER, STEM, VIEW_CHECK, Bundle
from cxrelay.runtime.litert import Model
from cxrelay_hdl.compiler.program import Program
from cxrelay_hdl.compiler.stem import Convolution, read_stem
from cxrelay_hdl.cosim import open_cosim
from cxrelay_hdl.cpu import CpuLayer
from cxrelay_hdl.flow.bitstream import board_verilog, last_routing
from cxrelay_hdl.link import driver, frames
from cxrelay_hdl.protocol import size_of
from cxrelay_hdl.report.toggles import sample_sums, toggles
from cxrelay_hdl.rtl.board.uart import SYMBOL_BITS
from cxrelay_hdl.rtl.paper.pe import REGISTERS

log = logging.getLogger(__name__)

MAX_FILMS = 12

type Figures = dict[str, Any]
type Maps = NDArray[np.int8]  # by film, row, column and channel


def measure(bundle: Bundle, files: list[Path]) -> Figures:
    images = list(islice(_stem_inputs(bundle, files), MAX_FILMS))
    if not images:
        raise CxrelayError("There is no frontal chest X-ray among these files.")
    log.info("Simulating %d films. This takes about half a minute.", len(images))
    routing = last_routing(board_verilog())
    layers = read_stem(bundle.read(STEM))
    maps = [np.stack(images)]
    for layer in layers:
        maps.append(np.stack(list(map(CpuLayer(layer), maps[-1]))))

    with open_cosim(bundle.read(STEM)) as run:
        skipping = np.mean([run.measure(image).counters for image in images], axis=0)
        dense = run.measure(images[0], skip_zeros=False).counters  # the same for every film
    size = run.program.geometry
    rows = [
        _shape_and_work(layer, maps[index], maps[index + 1])
        | {
            "cycles": round(skipping[index, 0]),
            "cycles_without_skipping": dense[index].cycles,
            "macs_done": round(skipping[index, 1] * size.channels),
        }
        for index, layer in enumerate(layers)
    ]
    total = {
        key: sum(row[key] for row in rows)
        for key in ("macs", "macs_done", "cycles", "cycles_without_skipping")
    }
    for row in (*rows, total):
        row["utilisation"] = row["macs"] / size.multipliers / row["cycles_without_skipping"]

    def at_clock(cycles: int) -> float | None:
        return 2 * total["macs"] * routing.clock_mhz / cycles / 1000 if routing else None

    line_ms = 1000 * np.mean([_line_seconds(run.program, image) for image in images])
    return total | {
        "bundle": bundle.id,
        "films": len(images),
        "multipliers": size.multipliers,
        "first_layer_utilisation": rows[0]["utilisation"],
        "layers": rows,
        "fmax_mhz": routing and routing.fmax_mhz,
        "clock_mhz": routing and routing.clock_mhz,
        "resources": routing and routing.resources,
        "dense_gops": at_clock(total["cycles_without_skipping"]),
        "effective_gops": at_clock(total["cycles"]),
        "film_ms_with_link": routing and line_ms + total["cycles"] / routing.clock_mhz / 1000,
        "toggles_saved": _toggles_saved(layers, maps),
    }


def _stem_inputs(bundle: Bundle, files: list[Path]) -> Iterator[NDArray[np.int8]]:
    """The stem's input for each film that is accepted, taken evenly from all the files."""
    view_check, finder = Model(bundle.read(VIEW_CHECK)), Model(bundle.read(LUNG_FINDER))
    step = max(1, len(files) // MAX_FILMS)
    for file in (file for first in range(step) for file in files[first::step]):
        try:
            yield checked_frame(
                read_film(file), view_check, finder, bundle.manifest.preprocessing
            ).tensor
        except RefusedError as refusal:
            log.warning("Leaving out %s. %s", file, refusal)


def _shape_and_work(layer: Convolution, inputs: Maps, outputs: Maps) -> Figures:
    """A channel that is zero everywhere in every film does not count as work, in or out."""
    channels, height, width, depth = layer.weights.shape
    live_in, live_out = (
        int((maps != zero).any(axis=(0, 1, 2)).sum())
        for maps, zero in [(inputs, layer.input_zero_point), (outputs, layer.output_zero_point)]
    )
    return {
        "layer": f"{height}x{width}/{layer.stride[0]} to {channels}",
        "input_zeros": float(np.mean(inputs == layer.input_zero_point)),
        "dead_channels": channels - live_out,
        "macs": layer.macs // (depth * channels) * live_in * live_out,
    }


def _line_seconds(program: Program, image: NDArray[np.int8]) -> float:
    """A film's requests and replies, one after another, with no wait for USB."""
    commands = driver.as_bytes(driver.run_commands(program, image))
    requests = list(map(bytes, batched(commands, frames.MAX_COMMAND_BYTES, strict=False)))
    requests += [b""] * (program.answer_bytes // frames.ANSWER_BYTES)
    receipt = len(frames.frame(bytes(size_of(frames.Receipt))))
    sent = sum(len(frames.frame(b"\1" + request)) + receipt for request in requests)
    return (sent + program.answer_bytes) * SYMBOL_BITS / frames.BAUD


def _toggles_saved(layers: list[Convolution], maps: list[Maps]) -> dict[str, float]:
    sums = sample_sums(layers, maps)
    aware, plain = toggles(sums, data_aware=True), toggles(sums, data_aware=False)
    return {
        kind: 1 - sum(aware[name] for name in names) / sum(plain[name] for name in names)
        for kind, names in {"registers": REGISTERS, "with_wires": tuple(plain)}.items()
    }
