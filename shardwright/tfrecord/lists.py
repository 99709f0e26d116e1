"""Parses framed tf.train.Example records into the values of each key, with no schema.

The kernel does it. Protobuf takes over where the kernel is missing, and for records that the kernel
declines: damaged ones, and unusual ones such as those with unpacked lists.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright import kernel
from shardwright.errors import DamageError
from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.example.protos import Example, SequenceExample, floats_of, parse_strictly
from shardwright.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES, fault_of, record_after

NOT_AN_EXAMPLE = "it is not a tf.train.Example"
DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}
_KINDS = {0x0A: "bytes_list", 0x12: "float_list", 0x1A: "int64_list"}  # By their tags in a Feature.
_STORED_AS = {"bytes_list": "u1", "float_list": "f4", "int64_list": "i8"}
_INT64 = np.dtype(np.int64)


class BadRecordError(DamageError):
    """Reports one of the records of a call: `row` is its place among them, and `cause` a clause about it."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"record {self.row}: {self.cause}."


class Lists(NamedTuple):
    """Holds the lists that some records have under one key."""

    kind: str  # "bytes_list", "float_list" or "int64_list".
    rows: np.ndarray  # The records that have the key, in ascending order.
    counts: np.ndarray  # How many values each of them has.
    values: np.ndarray  # All values: float32, int64, or for bytes uint8.
    offsets: np.ndarray  # For bytes: where each value starts in `values`, and where the last one ends.

    def column(self) -> Column:
        """Return the lists as they are stored, as a sample for each record that has the key."""
        values = binary_array(self.values, self.offsets) if self.kind == "bytes_list" else self.values
        return Column(values, self.counts[:, None])


def parse_lists(
    buffers: Sequence[Any],
    which: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    keys: Sequence[str] | None = None,
    skips: np.ndarray | None = None,
) -> dict[str, Lists]:
    """Check both checksums of each record, and collect the values of each key in new, writable arrays.

    Record i, with its frame, is `buffers[which[i]][starts[i]:ends[i]]`. The order is free.
    With `skips`, that slice holds several records, and record i comes after `skips[i]` of them.
    Only `keys` are collected, if given. A key that no record has is not in the result.
    Raises BadRecordError.
    """
    places = [np.ascontiguousarray(numbers, _INT64) for numbers in (which, starts, ends)]
    keys = None if keys is None else tuple(keys)
    found = kernel.native.parse(tuple(buffers), *places, keys, skips) if kernel.native else None
    if found is not None and (keys is not None or all(_is_name(key) for key, *_ in found)):
        return {key.decode(): _wrapped(_KINDS[tag], *memory) for key, tag, *memory in found if tag}
    return _parse_with_protobuf(_payloads(buffers, skips, *places), keys)


def other_kind(key: str) -> str:
    return f"it has another kind of list for '{key}' than the records before it"


def _is_name(key: bytes) -> bool:
    """Tell whether a key is text. One that starts like a field is a message in some other kind of record."""
    return not key.startswith(b"\n") and key.decode(errors="ignore").encode() == key


def _wrapped(kind: str, rows: Any, counts: Any, values: Any, offsets: Any) -> Lists:
    view = np.frombuffer
    return Lists(
        kind, view(rows, _INT64), view(counts, _INT64), view(values, _STORED_AS[kind]), view(offsets, _INT64)
    )


def _payloads(buffers: Sequence[Any], skips: np.ndarray | None, *places: np.ndarray) -> Iterator[bytes]:
    for row, (which, start, end) in enumerate(zip(*(numbers.tolist() for numbers in places), strict=True)):
        is_inside = 0 <= which < len(buffers) and 0 <= start <= end <= len(buffers[which])
        record = bytes(buffers[which][start:end]) if is_inside else b""
        record = record if skips is None else record_after(int(skips[row]), record)
        if fault := fault_of(record):
            raise BadRecordError(row, fault)
        yield record[HEADER_BYTES:-FOOTER_BYTES]


def _parse_with_protobuf(payloads: Iterator[bytes], keys: Sequence[str] | None) -> dict[str, Lists]:
    kinds: dict[str, str] = {}
    lists: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, payload in enumerate(payloads):
        if keys == ():
            continue
        if (example := parse_strictly(Example, payload)) is None:
            is_sequence = parse_strictly(SequenceExample, payload) is not None
            raise BadRecordError(
                row, "it is a SequenceExample, and not a tf.train.Example" if is_sequence else NOT_AN_EXAMPLE
            )
        entries = example.features.feature
        for key in sorted(entries) if keys is None else filter(entries.__contains__, keys):
            if keys is None and not _is_name(key.encode()):
                raise BadRecordError(row, NOT_AN_EXAMPLE)
            if kind := entries[key].WhichOneof("kind"):  # To TensorFlow, a feature of no kind is absent.
                if kinds.setdefault(key, kind) != kind:
                    raise BadRecordError(row, other_kind(key))
                lists[key][row] = getattr(entries[key], kind)
    return {key: _joined(kinds[key], by_row) for key, by_row in lists.items()}


def _joined(kind: str, by_row: dict[int, Any]) -> Lists:
    counts = np.array([len(one.value) for one in by_row.values()], _INT64)
    offsets = np.empty(0, _INT64)
    if kind == "float_list":
        values = np.concatenate([floats_of(one) for one in by_row.values()])
    elif kind == "int64_list":
        values = np.array([value for one in by_row.values() for value in one.value], _INT64)
    else:
        texts = [value for one in by_row.values() for value in one.value]
        values = np.frombuffer(bytearray().join(texts), np.uint8)
        offsets = offsets_of(np.fromiter(map(len, texts), _INT64))
    return Lists(kind, np.fromiter(by_row, _INT64), counts, values, offsets)
