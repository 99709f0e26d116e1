"""Cubes to tiles, a file at a time in each process. A third argument, GZIP, compresses."""

import multiprocessing
import sys
from pathlib import Path

import tensorflow as tf
from common import tile_examples
from wire import CORES, folders

source, output = folders()
compression = "".join(sys.argv[3:])


def convert(path: Path) -> None:
    name = f"{path.stem}.tfrecord{'.gz' if compression else ''}"
    with tf.io.TFRecordWriter(str(output / name), compression) as writer:
        for record in tile_examples(path):
            writer.write(record)


with multiprocessing.get_context("fork").Pool(CORES) as pool:
    pool.map(convert, sorted(source.iterdir()), chunksize=1)
