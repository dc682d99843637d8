"""The devices, and the messages of theirs that the workers cannot diagnose yet."""
