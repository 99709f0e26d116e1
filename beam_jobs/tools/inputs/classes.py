"""The classes in records, counted as the job counts them."""

from collections import Counter

import numpy as np

from beam_jobs.tools.inputs.fields import Decoder, Field, as_array
from beam_jobs.tools.inputs.record_file import RecordFile
from shardwright import limits
from shardwright.errors import ShardwrightError
from shardwright.example.decode import example_decoder
from shardwright.example.schema import ClassLabel, Feature
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import class_values, inside_extent

_NONE = np.empty(0, np.int64)
_WORTH_SORTING = 32


def class_decoder(field: Field, file: RecordFile) -> Decoder:
    """A function from a record to a flat array of its classes."""
    decode = field.decoder(file)
    if file.owner and (label := file.owner.snapshot.label) and label.feature == field.name:
        return label_decoder(file.owner.snapshot)
    return lambda record: _NONE if (value := decode(record)) is None else as_array(value).reshape(-1)


def label_decoder(snapshot: Snapshot) -> Decoder:
    """The same for a dataset's own label, which may be one-hot, one column of an array, or padded."""
    label = snapshot.label
    assert label is not None
    features = [feature for feature in snapshot.features if feature.name in (label.feature, label.stored_as)]
    if label.extent_key:
        features.append(Feature(label.extent_key, "int64", (None,), "list"))
    decode = example_decoder(features)
    is_bytes = any(feature.name == label.feature and feature.dtype == "bytes" for feature in features)

    def classes_in(record: bytes) -> np.ndarray:
        values = decode(record)
        if label.feature not in values:
            return _NONE
        classes = np.asarray(class_values(as_array(values[label.feature]), label))
        if is_bytes:
            return np.array([name.decode(errors="replace") for name in classes.flat], object)
        if label.extent_key:
            return classes[inside_extent(classes.shape, values[label.extent_key])]
        if label.stored_as:
            return classes.reshape(-1)[np.ravel(values[label.stored_as]) != 0]  # Only padding weighs 0.
        return classes.reshape(-1)

    return classes_in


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
    """An int for each whole number, and text for anything else."""
    if classes.dtype.kind in "biumM":
        return list((classes if classes.dtype.kind in "iu" else classes.astype(np.int64)).tolist())
    if classes.dtype.kind == "O":
        return [
            name.decode(errors="backslashreplace") if isinstance(name, bytes) else name for name in classes
        ]
    return [int(name) if np.isrealobj(name) and name.is_integer() else str(name) for name in classes]


def in_class_order(counts: Counter[ClassLabel]) -> list[tuple[ClassLabel, int]]:
    return sorted(counts.items(), key=lambda item: (isinstance(item[0], str), item[0]))
