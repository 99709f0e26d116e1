"""A table of floats and a label. One Example is filled anew for each row."""

import pandas as pd
import tensorflow as tf
from wire import folders

source, output = folders()
table = pd.read_csv(source / "table.csv")
example = tf.train.Example()
features = example.features.feature
lists = [(features[name].int64_list if name == "y" else features[name].float_list).value for name in table]
for values in lists:
    values.append(0)
with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for row in table.itertuples(index=False, name=None):
        for values, cell in zip(lists, row, strict=True):
            values[0] = cell
        writer.write(example.SerializeToString())
