"""Runs saved models to measure them. TensorFlow and NumPy are imported only in a child process."""
