"""MLPF events with their chunk's class counts, a chunk at a time in each process."""

import multiprocessing
import pickle

import numpy as np
import tensorflow as tf
from common import example, tensor
from wire import CORES, folders

FILES_PER_CHUNK = 100
CLASSES = np.array([0, 1, 2, 11, 13, 22, 130, 211])
source, output = folders()
paths = sorted(source.glob("raw/*.pkl"))


def prepare(event: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    elements, target = event["Xelem"], event["ycand"]
    kept = (elements["typ"] != 2) & (elements["typ"] != 3)
    x = np.stack([elements[name] for name in elements.dtype.names or ()], axis=1)[kept][:5000]
    y = np.stack([target[name] for name in ("typ", "eta", "phi", "e", "charge")], axis=1)[kept][:5000]
    y[:, 0] = np.searchsorted(CLASSES, np.abs(y[:, 0]))
    for array in (x, y):
        array[~(np.abs(array) <= 10_000)] = 0
    return x, y


def convert(chunk: int) -> None:
    own = paths[chunk * FILES_PER_CHUNK :][:FILES_PER_CHUNK]
    events = [prepare(event) for path in own for event in pickle.loads(path.read_bytes())]
    counts = np.bincount(np.concatenate([y[:, 0] for _, y in events]).astype(int)).astype(np.float32)
    with tf.io.TFRecordWriter(f"{output}/chunk_{chunk}.tfrecords") as writer:
        for x, y in events:
            w = counts[y[:, 0].astype(int)]
            writer.write(example(X=tensor(x), y=tensor(y), w=tensor(w)))


with multiprocessing.get_context("fork").Pool(CORES) as pool:
    pool.map(convert, range(-(-len(paths) // FILES_PER_CHUNK)), chunksize=1)


def particles(record: tf.Tensor) -> tf.Tensor:
    w = tf.io.parse_single_example(record, {"w": tf.io.FixedLenFeature([], tf.string)})["w"]
    return tf.size(tf.io.parse_tensor(w, tf.float32))


# Like `shardwright compat mlpf`, it ends by reading everything back.
sizes = tf.data.TFRecordDataset(sorted(map(str, output.iterdir()))).map(particles)
totals = sizes.reduce((0, 0), lambda totals, size: (totals[0] + 1, totals[1] + size))
print("{} events, {} particles".format(*map(int, totals)))
