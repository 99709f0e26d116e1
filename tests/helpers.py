from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np


def save_h5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def save_npz(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
    return path


def save_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def values(dataset, name, split="train"):
    return [np.asarray(sample[name]).tolist() for sample in dataset.samples(split)]


def tf_records(path):
    import tensorflow as tf

    compression = {".gz": "GZIP", ".zz": "ZLIB"}.get(Path(path).suffix, "")
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def shard_lengths(dataset, split="train"):
    return [len(tf_records(path)) for path in dataset.files(split)]


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("*.tfrecord*"))}


@contextmanager
def rules_of_numpy_2():
    """Have NumPy 1 choose dtypes as NumPy 2 does, while it computes what a test expects."""
    switch = np._set_promotion_state if np.__version__.startswith("1.") else lambda state: None
    switch("weak")
    try:
        yield
    finally:
        switch("legacy")
