"""A table of text, floats and integers, by `iterrows`. An empty cell is an absent feature."""

import pandas as pd
import tensorflow as tf
from common import bytes_feature, example, float_feature, folders, int_feature

ENCODERS = {
    "Int64": int_feature,
    "UInt64": lambda value: bytes_feature(int(value).to_bytes(8, "little")),
    "Float64": lambda value: float_feature([value]),
    "string": lambda value: bytes_feature(value.encode()),
}

source, output = folders()
# Nullable columns, or integers with gaps would pass through floats.
table = pd.read_csv(source / "table.csv", dtype={"uint64": "UInt64"}, dtype_backend="numpy_nullable")
encoders = {name: ENCODERS[str(dtype)] for name, dtype in table.dtypes.items()}
with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for _, row in table.iterrows():
        writer.write(example({name: encoders[name](cell) for name, cell in row.items() if cell is not pd.NA}))
