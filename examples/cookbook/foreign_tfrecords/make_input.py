"""Makes old/part-N.tfrecord with TensorFlow's own writer, sorted by class."""

from pathlib import Path

import numpy as np
import tensorflow as tf

random = np.random.default_rng(0)
Path("old").mkdir(exist_ok=True)
for part in range(3):
    with tf.io.TFRecordWriter(f"old/part-{part}.tfrecord") as writer:
        for row in range(12):
            example = tf.train.Example()
            features = example.features.feature
            features["image/encoded"].bytes_list.value.append(random.bytes(9))
            features["image/class/label"].int64_list.value.append(part)
            features["boxes"].float_list.value.extend(random.random(1 + row % 3))
            writer.write(example.SerializeToString())
