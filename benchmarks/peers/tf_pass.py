"""A bare pass of `tf.data.TFRecordDataset`, which checks every CRC. The loop is in a graph."""

import sys
import time
from pathlib import Path

import tensorflow as tf

start = time.perf_counter()
records = tf.data.TFRecordDataset(sorted(map(str, Path(sys.argv[1]).glob("*.tfrecord"))))
print(int(records.reduce(0, lambda count, _: count + 1)), "records")
print(f"seconds={time.perf_counter() - start}")
