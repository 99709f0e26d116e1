"""HDF5 rows, read in blocks of whole chunks. The third argument is the number of processes."""

import multiprocessing
import sys

import h5py
import tensorflow as tf
from common import example
from wire import folders

BLOCK = 4096
source, output = folders()
processes = int(sys.argv[3])


def convert(part: int) -> None:
    with h5py.File(source / "hits.h5") as file, tf.io.TFRecordWriter(f"{output}/{part}.tfrecord") as writer:
        for start in range(part * BLOCK, len(file["x"]), processes * BLOCK):
            rows, labels, ids = (file[name][start : start + BLOCK] for name in ("x", "y", "id"))
            for row, label, number in zip(rows, labels.tolist(), ids.tolist(), strict=True):
                writer.write(example(x=row.tobytes(), y=label, id=number))


with multiprocessing.get_context("fork").Pool(processes) as pool:
    pool.map(convert, range(processes))
