"""Both ends on one machine: the `up`, `demo` and `diagnose` commands."""
