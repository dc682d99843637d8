"""What the device makes of a film: features, a provisional result and a picture."""
