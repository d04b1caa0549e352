"""Runs a LiteRT export, with NumPy and without TensorFlow."""
