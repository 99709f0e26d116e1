"""Reads a dataset as NumPy samples, by index, or through tf.data."""
