"""The networks' layers, their published weights, and their conversion to LiteRT."""
