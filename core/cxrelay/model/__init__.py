"""A bundle, and what is done with it: coding features, scoring them, and deciding."""
