"""Training a bundle, stage by stage. `pipeline.py` gives the order."""
