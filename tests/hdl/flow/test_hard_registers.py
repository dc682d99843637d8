from cxrelay_hdl.flow.hard_registers import use_hard_registers

CLOCK = 2


def cell(kind, inputs, outputs):
    return {
        "type": kind,
        "parameters": {},
        "connections": {port: [net] for port, net in (inputs | outputs).items()},
        "port_directions": dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output"),
    }


def flip_flop(d, q, **pins):
    return cell("TRELLIS_FF", {"CLK": CLOCK, "DI": d, "LSR": "0"} | pins, {"Q": q})


def test_a_block_takes_in_one_rank_of_flip_flops():
    cells = {
        "dsp": cell("MULT18X18D", {"A0": 3}, {"P0": 10, "P1": 11, "P2": 12}),
        "ram": cell("DP16KD", {"OCEA": "0"}, {"DOB0": 13}),
        "second rank": flip_flop(20, 30),
    } | {f"first {n}": flip_flop(10 + n, 20 + n) for n in (0, 1, 3)}
    use_hard_registers(cells)
    assert list(cells) == ["dsp", "ram", "second rank"]
    dsp, ram = cells["dsp"], cells["ram"]
    assert [dsp["connections"][port] for port in ("P0", "P1", "CLK0")] == [[20], [21], [CLOCK]]
    assert (ram["connections"]["DOB0"], ram["connections"]["OCEA"]) == ([23], ["1"])
    assert (dsp["parameters"]["REG_OUTPUT_CLK"], ram["parameters"]["REGMODE_B"]) == (
        "CLK0",
        "OUTREG",
    )


def test_it_leaves_a_block_alone_if_one_output_is_needed_sooner_or_differently():
    for reader in (
        cell("LUT4", {"A": 11}, {"Z": 21}),
        flip_flop(11, 21, CE=5),
        flip_flop(11, 21, LSR=5),
        flip_flop(10, 21),
    ):
        dsp = cell("MULT18X18D", {"A0": 3}, {"P0": 10, "P1": 11})
        use_hard_registers(cells := {"dsp": dsp, "plain": flip_flop(10, 20), "other": reader})
        assert (len(cells), dsp["parameters"], dsp["connections"]["P0"]) == (3, {}, [10])
