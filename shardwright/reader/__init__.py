"""Reads a dataset as NumPy batches or samples, by index, or through tf.data.

`order` says which samples a step has, `records` reads them as columns, and `projection` turns the columns
into what a model is fed. All ways of reading share those three.
"""
