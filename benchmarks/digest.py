"""A digest of the samples in TFRecord files, as TensorFlow parses them.

It depends on each feature's name, kind and values, and on which of them share a record. It does not depend on
the order of records or of features, on sharding or on compression.
"""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Unreadable = tf.errors.OpError
_BATCH_BYTES = 16 << 20
_RECORDS_TO_FIND_FEATURES = 64
_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


def digest(folder: Path, ignored: Collection[str] = ()) -> tuple[int, str]:
    """The number of records below the folder, and their digest."""
    count = total = 0
    for batch in _batches(folder):
        count += len(batch)
        total += int(_record_hashes(batch, ignored).sum())
    return count, f"{total % 2**64:016x}"


def counted(folder: Path) -> int:
    """Count the records below the folder. Reading them checks their CRCs."""
    return sum(map(len, _batches(folder)))


def _batches(folder: Path) -> Iterator[tf.Tensor]:
    paths = sorted(folder.rglob("*.tfrecord*"))
    for compression in ("", "GZIP"):
        if files := [str(path) for path in paths if (path.suffix == ".gz") == bool(compression)]:
            records = tf.data.TFRecordDataset(files, compression)
            for first in records.take(1):
                # The next batch is read while this one is hashed.
                yield from records.batch(1 + _BATCH_BYTES // max(len(first.numpy()), 512)).prefetch(1)


def _record_hashes(batch: tf.Tensor, ignored: Collection[str]) -> np.ndarray:
    features = _features(batch[:_RECORDS_TO_FIND_FEATURES].numpy())
    hashes = np.zeros(len(batch), np.uint64)
    for name, column in tf.io.parse_example(batch, features).items():
        if name in ignored:
            continue
        ends = column.row_splits.numpy()
        positions = np.arange(ends[-1]) - np.repeat(ends[:-1], np.diff(ends))
        salt = _fingerprints([f"{name} {column.dtype.name}"])
        values = _mix(_fingerprints(column.values) + _mix(positions.astype(np.uint64) + salt))
        hashes += np.diff(np.concatenate([np.zeros(1, np.uint64), values.cumsum()])[ends])
    return _mix(hashes)


def _features(records: Iterable[bytes]) -> dict[str, tf.io.RaggedFeature]:
    kinds = {
        name: feature.WhichOneof("kind")
        for record in records
        for name, feature in tf.train.Example.FromString(record).features.feature.items()
    }
    return {name: tf.io.RaggedFeature(_DTYPES[kind]) for name, kind in kinds.items() if kind}


def _fingerprints(values: Any) -> np.ndarray:
    return tf.fingerprint(values).numpy().view(np.uint64).ravel()


def _mix(values: np.ndarray) -> np.ndarray:
    """Not linear, so that a sum of mixed values tells which parts belonged together."""
    for _ in range(2):
        values = (values ^ (values >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(29))
