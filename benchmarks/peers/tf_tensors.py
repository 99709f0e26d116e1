"""NPZ images and their labels, each through `tf.io.serialize_tensor`."""

import numpy as np
import tensorflow as tf
from common import example, tensor
from wire import folders

source, output = folders()
with np.load(source / "images.npz") as file, tf.io.TFRecordWriter(str(output / "train.tfrecord")) as writer:
    for image, label in zip(file["x"], file["y"], strict=True):
        writer.write(example(x=tensor(image), y=tensor(label)))
