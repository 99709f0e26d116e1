"""Reads TFRecord files of tf.train.Example, whoever wrote them."""
