"""NPZ images as raw bytes, with their labels."""

import numpy as np
import tensorflow as tf
from common import example
from wire import folders

source, output = folders()
with np.load(source / "images.npz") as file, tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for image, label in zip(file["x"], file["y"].tolist(), strict=True):
        writer.write(example(x=image.tobytes(), y=label))
