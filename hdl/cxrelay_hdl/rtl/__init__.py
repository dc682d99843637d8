"""The accelerator's hardware, written in MyHDL. Start reading at `core`.

Every block runs on the rising edge of `clk`. `reset` is synchronous and clears only control state.
The port tables leave both out. A "pulse" is high for one cycle, and "+n" means n cycles later.

MyHDL converts a compound signed expression at the wrong width, and gives no warning. So no
statement here shifts a sum or a product: each such step gets a signal of its own, at its full
width.
"""

from cxrelay_hdl.rtl import introspection

introspection.install()
