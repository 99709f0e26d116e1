"""Counts the classes in records as the job counts them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_jobs.tools.inputs.fields import Decoder, FieldDecoder
from beam_jobs.tools.inputs.record_file import RecordFile
from shardwright.errors import ShardwrightError
from shardwright.example.decode import as_array, example_decoder
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import counted_classes, label_features
from transforms import limits

_NONE: np.ndarray = np.empty(0, np.int64)
_WORTH_SORTING = 32


def class_decoder(field: FieldDecoder, file: RecordFile) -> Decoder:
    """Make a function from a record to a flat array of its classes."""
    decode = field.decoder(file)
    if file.owner and (label := file.owner.snapshot.label) and label.feature == field.name:
        return label_decoder(file.owner.snapshot)
    return lambda record: _NONE if (value := decode(record)) is None else as_array(value).reshape(-1)


def label_decoder(snapshot: Snapshot) -> Decoder:
    """Make a `class_decoder` for a dataset's own label, which may be one-hot, one column, or padded."""
    label = snapshot.label
    assert label is not None
    decode = example_decoder(label_features(snapshot.features, label))
    return lambda record: classes_of(decode(record), label)


def classes_of(sample: Mapping[str, Any], label: Label) -> np.ndarray:
    """Return a decoded sample's counted classes, as a flat array."""
    classes = counted_classes(sample, label) if label.feature in sample else _NONE
    if classes.size and isinstance(classes[0], bytes):
        return np.array([name.decode(errors="replace") for name in classes], object)
    return classes


def add_classes(counts: Counter[ClassLabel], classes: np.ndarray) -> None:
    if classes.dtype == object or len(classes) < _WORTH_SORTING:
        counts.update(class_names(classes))
    else:
        distinct, numbers = np.unique(classes, return_counts=True)
        for name, number in zip(class_names(distinct), numbers.tolist(), strict=True):
            counts[name] += number
    if len(counts) > limits.CLASSES:
        raise ShardwrightError(
            f"the feature has over {limits.CLASSES} distinct values. Name one that holds classes."
        )


def class_names(classes: np.ndarray) -> list[ClassLabel]:
    """Return an int for each whole number, and text for anything else."""
    if classes.dtype.kind in "biumM":
        return list((classes if classes.dtype.kind in "iu" else classes.astype(np.int64)).tolist())
    if classes.dtype.kind == "O":
        return [c.decode(errors="backslashreplace") if isinstance(c, bytes) else c for c in classes]
    return [int(name) if np.isrealobj(name) and name.is_integer() else str(name) for name in classes]


def in_class_order(counts: Counter[ClassLabel]) -> list[tuple[ClassLabel, int]]:
    return sorted(counts.items(), key=lambda item: (isinstance(item[0], str), item[0]))
