"""Each module times the product beside a baseline: `python -m benchmarks.<name> [--json]`."""
