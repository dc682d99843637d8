"""The tool flow: from MyHDL to Verilog, and from there to a simulator or a bitstream."""
