"""What surrounds the core on a board: the serial link and the self-test. Start at `top`."""
