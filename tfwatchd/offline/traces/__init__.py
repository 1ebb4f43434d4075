"""Traces of TensorFlow and PyTorch, read with neither."""
