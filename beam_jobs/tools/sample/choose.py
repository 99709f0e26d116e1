"""Chooses exactly k records, uniformly or class by class."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beam_jobs.tools.inputs.classes import add_classes, class_decoder, class_names, in_class_order
from beam_jobs.tools.inputs.fields import FieldDecoder, decode_each
from beam_jobs.tools.inputs.record_file import RecordFile
from shardwright.errors import UsageError
from shardwright.example.schema import ClassLabel
from shardwright.tfrecord.sampling import sample_mask


class Chosen(NamedTuple):
    file: RecordFile
    number: int  # Of the record in its file.
    record: bytes


def choose_uniformly(files: Sequence[RecordFile], wanted: int, seed: int) -> Iterator[Chosen]:
    """Choose among all records. They are counted at once, and read lazily from the files that give any."""
    counts = [file.count() for file in files]
    _check_enough(wanted, sum(counts), "records")
    takes = sample_mask(wanted, sum(counts), random.Random(seed))

    def read() -> Iterator[Chosen]:
        for file, count in zip(files, counts, strict=True):
            first = next((number for number in range(count) if next(takes)), None)
            if first is not None:
                for number, record in enumerate(file.records()):
                    if number == first or (first < number < count and next(takes)):
                        yield Chosen(file, number, record)

    return read()


def choose_by_class(
    files: Sequence[RecordFile], wanted: int, seed: int, name: str, *, equal: bool
) -> Iterator[Chosen]:
    """Choose each class's share of `wanted`, or an equal part. Records without a class are never taken."""
    field = FieldDecoder(name)

    def classified() -> Iterator[tuple[Chosen, np.ndarray]]:
        for file in files:
            for number, (record, classes) in enumerate(decode_each(file, class_decoder(field, file))):
                if len(classes) > 1:
                    raise UsageError(
                        f"{file.path}: record {number} has {len(classes)} values of '{name}'. "
                        "Sampling by class needs one class for each record."
                    )
                if len(classes):
                    yield Chosen(file, number, record), classes

    counts: Counter[ClassLabel] = Counter()
    for _, classes in classified():
        add_classes(counts, classes)
    field.check_found()
    _check_enough(wanted, counts.total(), f"records with a value of '{name}'")
    shares = (_equal_shares if equal else _proportional_shares)(dict(in_class_order(counts)), wanted)
    generator = random.Random(seed)
    takes = {label: sample_mask(shares[label], counts[label], generator) for label in counts}
    return (chosen for chosen, classes in classified() if next(takes[class_names(classes)[0]]))


def _proportional_shares(counts: Mapping[ClassLabel, int], wanted: int) -> dict[ClassLabel, int]:
    """Divide `wanted` among the classes by largest remainder."""
    total = sum(counts.values())
    shares = {label: wanted * count // total for label, count in counts.items()}
    by_remainder = sorted(counts, key=lambda label: -(wanted * counts[label] % total))
    for label in by_remainder[: wanted - sum(shares.values())]:
        shares[label] += 1
    return shares


def _equal_shares(counts: Mapping[ClassLabel, int], wanted: int) -> dict[ClassLabel, int]:
    """Divide `wanted` equally. A class that is too small gives all it has, and the others make up for it."""
    shares: dict[ClassLabel, int] = {}
    for label in sorted(counts, key=counts.__getitem__):
        shares[label] = min(counts[label], wanted // (len(counts) - len(shares)))
        wanted -= shares[label]
    return shares


def _check_enough(wanted: int, total: int, what: str) -> None:
    if wanted > total:
        raise UsageError(f"cannot take {wanted} records: there are only {total} {what}.")
