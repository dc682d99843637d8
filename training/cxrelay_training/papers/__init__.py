"""The five papers' systems, as recipes that a researcher can run and compare."""
