"""What the TensorFlow scripts share."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

TILE = 128


def tensor(value: np.ndarray) -> bytes:
    return tf.io.serialize_tensor(value).numpy()


def example(**values: bytes | int | np.ndarray) -> bytes:
    """Fill a message in place, which saves building and copying one for each feature."""
    message = tf.train.Example()
    features = message.features.feature
    for name, value in values.items():
        if isinstance(value, bytes):
            features[name].bytes_list.value.append(value)
        elif isinstance(value, int):
            features[name].int64_list.value.append(value)
        else:
            features[name].float_list.value.extend(value)
    return message.SerializeToString()


def tiles(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One read of the whole cube is several times faster than one for each tile."""
    import h5py

    with h5py.File(path) as file:
        cube, label = file["full"][:], file["unitPar"][:]
    for i, j, k in itertools.product(range(0, len(cube), TILE), repeat=3):
        yield cube[i : i + TILE, j : j + TILE, k : k + TILE], label


def tile_examples(path: Path) -> Iterator[bytes]:
    for tile, label in tiles(path):
        yield example(x=tile.tobytes(), y=label)
