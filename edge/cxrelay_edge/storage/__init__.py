"""What the device keeps on its disk: the outbox, whose tables share one SQLite file."""
