"""The int8 convolution accelerator, and the three backends that run a stem.

`cpu` runs it in NumPy, `cosim` on the simulated Verilog, and `fpga` on a board. All give the same
bytes. `geometry` and `protocol` hold what the hardware and its software must agree on.
"""
