"""Reads a dataset through tf.data. Only this folder and `numpytf` import TensorFlow."""
