"""Labelled films: reading them, splitting them, and drawing batches from them."""
