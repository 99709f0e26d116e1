"""A table of floats and a label, by `iterrows`."""

import pandas as pd
import tensorflow as tf
from common import example, float_feature, folders, int_feature

source, output = folders()
table = pd.read_csv(source / "table.csv")
floats = [name for name in table.columns if name != "y"]
with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for _, row in table.iterrows():
        features = {name: float_feature([row[name]]) for name in floats}
        writer.write(example({**features, "y": int_feature(int(row["y"]))}))
