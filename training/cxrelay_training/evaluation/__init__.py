"""How well a bundle does on labelled films. Nothing here needs TensorFlow."""
