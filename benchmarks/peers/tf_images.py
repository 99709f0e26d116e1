"""NPZ images as raw bytes, with their labels."""

import numpy as np
import tensorflow as tf
from common import bytes_feature, example, folders, int_feature

source, output = folders()
with np.load(source / "images.npz") as file, tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for image, label in zip(file["x"], file["y"].tolist(), strict=True):
        writer.write(example({"x": bytes_feature(image.tobytes()), "y": int_feature(label)}))
