import numpy as np

from cxrelay_hdl.rtl.datapath.dispatcher import pair_wires
from cxrelay_hdl.rtl.datapath.zero_skipper import job_wires, zero_skipper
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import SMALL, clock_and_reset, get, put, simulate


def test_a_zero_costs_no_job_unless_the_whole_window_is_zero():
    rng, groups = np.random.default_rng(0), 3
    windows = rng.integers(-255, 256, (80, 6)) * (rng.random((80, 6)) < 0.3)
    clk, reset = clock_and_reset()
    pair, room, valid, done, seen = pair_wires(SMALL)[0], bit(), bit(), bit(), [[]]
    job, group_count = job_wires(pair.weight_row), unsigned(5)

    def cycle():
        yield
        pair.valid.next, done.next = False, bool(valid)
        if valid:
            a, b, has_b, row = get(job, "a", "b", "has_b", "weight_row")
            seen[-1] += [(a, row // groups), (b, row // groups + 1)][: 1 + has_b]
            if job.last:
                seen.append([])

    def script():
        group_count.next = groups
        for window in windows:
            for at in (0, 2, 4):
                a, b = window[at : at + 2]
                put(pair, valid=1, last=at == 4, weight_row=at * groups)
                put(pair, a=a, b=b, keep_a=a != 0, keep_b=b != 0)
                for _ in range(rng.integers(1, 3)):
                    yield from cycle()
        for _ in range(10):
            yield from cycle()

    simulate(zero_skipper(clk, reset, group_count, pair, room, valid, job, done), clk, script())
    assert not windows.any(axis=1).all()
    kept = [[(value, at) for at, value in enumerate(window) if value] for window in windows]
    assert seen == [jobs or [(0, 5)] for jobs in kept] + [[]]
