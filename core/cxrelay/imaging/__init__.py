"""From a file to the frame that the stem reads, and from a heat map to a picture."""
