"""General building blocks: wires, registers, counters, RAM, FIFO and multiplier."""
