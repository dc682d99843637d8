"""What the device keeps on its disk, and for how long."""
