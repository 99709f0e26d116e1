"""The tf.data reader. Only this folder imports TensorFlow."""
