"""A table of text, floats and integers. An empty cell is an absent feature."""

import pandas as pd
import tensorflow as tf
from wire import folders

SETTERS = {
    "Int64": lambda feature, cell: feature.int64_list.value.append(cell),
    "UInt64": lambda feature, cell: feature.bytes_list.value.append(cell.to_bytes(8, "little")),
    "Float64": lambda feature, cell: feature.float_list.value.append(cell),
    "string": lambda feature, cell: feature.bytes_list.value.append(cell.encode()),
}

source, output = folders()
# Nullable columns, or integers with gaps would pass through floats.
table = pd.read_csv(source / "table.csv", dtype={"uint64": "UInt64"}, dtype_backend="numpy_nullable")
setters = [(name, SETTERS[str(dtype)]) for name, dtype in table.dtypes.items()]
with tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for row in zip(*(table[name].tolist() for name in table), strict=True):
        example = tf.train.Example()
        features = example.features.feature
        for (name, set_cell), cell in zip(setters, row, strict=True):
            if cell is not pd.NA:
                set_cell(features[name], cell)
        writer.write(example.SerializeToString())
