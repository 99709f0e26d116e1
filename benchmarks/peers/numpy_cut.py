"""The job of cut.yaml in NumPy, to judge its values."""

import numpy as np
import pyarrow.parquet as pq
from wire import folders, write_rows

source, output = folders()
table = pq.read_table(source / "table.parquet")
columns = {name: table[name].to_numpy() for name in table.column_names}
kept = (columns["f0"] > -2) & (np.abs(columns["f1"]) < 2.4)
columns["radius"] = np.sqrt(columns["f2"] * columns["f2"] + columns["f3"] * columns["f3"])
columns["log_f4"] = np.log(np.abs(columns["f4"]) + 1)
columns["ratio"] = columns["f5"] / (np.abs(columns["f6"]) + 1)
with open(output / "train.tfrecord", "wb") as shard:
    write_rows(shard, {name: values[kept] for name, values in columns.items()})
