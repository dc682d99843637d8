"""The host's side of the link to the accelerator: driver, serial frames and self-test."""
