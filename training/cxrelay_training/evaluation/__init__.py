"""How well a model does on labelled films: its figures, and the report. It needs no TensorFlow."""
