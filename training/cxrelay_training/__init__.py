"""Labelled films in, a bundle out."""
