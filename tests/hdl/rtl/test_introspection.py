import inspect

from myhdl import always_comb, block, instances

from cxrelay_hdl.rtl.primitives.wiring import bit, register


@block
def two_registers_and_a_gate(clk, d, q):
    middle, inverted = bit(), bit()
    zulu = register(clk, None, d, middle)  # noqa: F841
    alpha = register(clk, None, inverted, q)  # noqa: F841

    @always_comb
    def invert():
        inverted.next = not middle

    return instances()


def test_making_a_block_looks_up_no_source_for_the_frames_on_the_stack(monkeypatch):
    looked_up = []
    monkeypatch.setattr(inspect, "getframeinfo", lambda frame, *_: looked_up.append(frame))
    assert len(two_registers_and_a_gate(bit(), bit(), bit()).subs) == 3
    assert not looked_up


def test_signals_and_logic_are_in_the_order_of_their_names():
    design = two_registers_and_a_gate(bit(), bit(), q := bit())
    assert list(design.sigdict) == ["clk", "d", "inverted", "middle", "q"]
    alpha, invert, _ = design.subs
    assert (alpha.args[-1] is q, invert.name) == (True, "invert")
