"""What `cxrelay hdl report` measures and shows: cycles, utilisation and bit toggles."""
