"""The core on a board: a serial line in, a serial line out, and a self-test. Start at `top`."""
