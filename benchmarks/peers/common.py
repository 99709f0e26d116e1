"""What the peers share. Each is run as `python SCRIPT INPUT OUTPUT`."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

CORES = len(os.sched_getaffinity(0))
TILE = 128


def folders() -> tuple[Path, Path]:
    source, output = map(Path, sys.argv[1:3])
    output.mkdir(parents=True, exist_ok=True)
    return source, output


def bytes_feature(value: bytes) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))


def float_feature(values: Iterable[float]) -> tf.train.Feature:
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def int_feature(value: int) -> tf.train.Feature:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))


def tensor_feature(value: np.ndarray) -> tf.train.Feature:
    return bytes_feature(tf.io.serialize_tensor(value).numpy())


def example(features: dict[str, tf.train.Feature]) -> bytes:
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def tiles(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One read of the whole cube is several times faster than one for each tile."""
    import h5py

    with h5py.File(path) as file:
        cube, label = file["full"][:], file["unitPar"][:]
    for i, j, k in itertools.product(range(0, len(cube), TILE), repeat=3):
        yield cube[i : i + TILE, j : j + TILE, k : k + TILE], label


def tile_examples(path: Path) -> Iterator[bytes]:
    for tile, label in tiles(path):
        yield example({"x": bytes_feature(tile.tobytes()), "y": float_feature(label)})
