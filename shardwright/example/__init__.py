"""tf.train.Example messages to and from NumPy columns, without TensorFlow."""
