"""Every setting, and how it is read from a file, the environment or the command line."""
