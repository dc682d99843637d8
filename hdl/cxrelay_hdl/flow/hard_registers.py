"""Moves the registers that follow an ECP5's DSPs and block RAMs into those blocks.

Both have an output register that Yosys leaves unused. Without it, a block's own delay and the wire
to the next flip-flop must share one cycle, and those paths set the clock.
"""

from collections import defaultdict
from typing import Any

type Cell = dict[str, Any]
"""As in Yosys's JSON netlists. A connection is a list of net numbers, or of "0" and "1"."""


def use_hard_registers(cells: dict[str, Cell]) -> None:
    """A block absorbs its flip-flops if each output feeds exactly one, with no enable or reset."""
    readers: dict[int, list[str]] = defaultdict(list)
    for name, cell in cells.items():
        for nets in _ports(cell, "input").values():
            for net in nets:
                readers[net].append(name)

    for block in [cell for cell in cells.values() if cell["type"] in ("MULT18X18D", "DP16KD")]:
        used = {
            port: readers[net] for port, (net,) in _ports(block, "output").items() if readers[net]
        }
        if all(len(names) == 1 and _is_plain(cells[names[0]]) for names in used.values()):
            for port, (name,) in used.items():
                flip_flop = cells.pop(name)["connections"]
                block["connections"][port] = flip_flop["Q"]
            _register_outputs(block, flip_flop["CLK"])


def _register_outputs(block: Cell, clock: list[int]) -> None:
    if block["type"] == "DP16KD":  # the design has one clock, which both ports already have
        parameters = {"REGMODE_A": "OUTREG", "REGMODE_B": "OUTREG"}
        inputs: Cell = {"OCEA": ["1"], "OCEB": ["1"]}
    else:
        parameters = {"REG_OUTPUT_CLK": "CLK0", "REG_OUTPUT_CE": "CE0", "REG_OUTPUT_RST": "RST0"}
        inputs = {"CLK0": clock, "CE0": ["1"], "RST0": ["0"]}
    block["parameters"] |= parameters
    block["connections"] |= inputs
    block["port_directions"] |= dict.fromkeys(inputs, "input")


def _ports(cell: Cell, direction: str) -> dict[str, list[int]]:
    directions = cell["port_directions"]
    return {
        port: nets for port, nets in cell["connections"].items() if directions[port] == direction
    }


def _is_plain(cell: Cell) -> bool:
    pins = cell["connections"]
    return (cell["type"], pins.get("CE", ["1"]), pins.get("LSR")) == ("TRELLIS_FF", ["1"], ["0"])
