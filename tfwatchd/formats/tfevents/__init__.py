"""TensorBoard event files, read without TensorFlow."""
