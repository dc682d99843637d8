"""The int8 convolution accelerator, its compiler and its co-simulation."""
