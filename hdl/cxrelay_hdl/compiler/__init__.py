"""Turns a stem's `.tflite` file into a program for the accelerator."""
