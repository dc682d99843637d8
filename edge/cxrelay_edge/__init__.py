"""The device beside the X-ray machine."""
