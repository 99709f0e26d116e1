"""Converts between tf.train.Example messages and NumPy columns, without TensorFlow."""
