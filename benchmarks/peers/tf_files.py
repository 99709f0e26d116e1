"""Many small HDF5 files of images, with a share of the files in each process."""

import multiprocessing

import h5py
import tensorflow as tf
from common import example
from wire import CORES, folders

source, output = folders()
paths = sorted(source.iterdir())


def convert(part: int) -> None:
    with tf.io.TFRecordWriter(f"{output}/{part}.tfrecord") as writer:
        for path in paths[part::CORES]:
            with h5py.File(path) as file:
                images, labels = file["x"][:], file["y"][:].tolist()
            for image, label in zip(images, labels, strict=True):
                writer.write(example(x=image.tobytes(), y=label))


with multiprocessing.get_context("fork").Pool(CORES) as pool:
    pool.map(convert, range(CORES))
