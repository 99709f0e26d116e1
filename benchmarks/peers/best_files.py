"""Many small HDF5 files, through h5py's low-level calls, which cost a fraction of its `File`."""

import os

import numpy as np
from h5py import h5d, h5f, h5s
from wire import CORES, folders, on_every_core, write_rows

source, output = folders()
paths = sorted(entry.path for entry in os.scandir(os.fsencode(source)))


def read(file: h5f.FileID, name: bytes, dtype: type) -> np.ndarray:
    dataset = h5d.open(file, name)
    values = np.empty(dataset.shape, dtype)
    dataset.read(h5s.ALL, h5s.ALL, values)
    return values


def convert(part: int) -> None:
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for path in paths[part::CORES]:
            file = h5f.open(path, h5f.ACC_RDONLY)  # It closes with its last reference.
            write_rows(shard, {"x": read(file, b"x", np.uint8), "y": read(file, b"y", np.int64)})


on_every_core(convert)
