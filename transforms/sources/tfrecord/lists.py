"""Finds the lists of a block of tf.train.Example messages with NumPy, all records at once."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.example.protos import DecodeError, Example, SequenceExample

BYTES, FLOATS, INTEGERS = 0x0A, 0x12, 0x1A  # The tags of a Feature's three kinds of list.
DTYPES = {BYTES: "bytes", FLOATS: "float32", INTEGERS: "int64"}
_FIRST, _SECOND = 0x0A, 0x12  # The tags of a message's fields 1 and 2, where they have a length.
_FEW = 24  # For fewer messages than this, a Python loop beats NumPy's calls.


class NotExamples(ValueError):
    """Reports a record of a block, by its number there and a clause about it."""


class _Irregular(ValueError):
    """The bytes are not laid out as protobuf itself writes an Example."""


class Lists(NamedTuple):
    """Locates one feature's values in a block: a span for each bytes value, or for each list of numbers."""

    kind: int
    rows: np.ndarray  # The records that have it.
    spans: np.ndarray  # How many spans each of them has.
    starts: np.ndarray
    ends: np.ndarray


class Block(NamedTuple):
    data: np.ndarray
    records: int
    lists: Mapping[str, Lists]

    def lengths(self, name: str) -> np.ndarray:
        """Count the values of each record that has the feature."""
        lists = self.lists[name]
        if lists.kind == BYTES:
            return lists.spans
        if lists.kind == FLOATS:
            return (lists.ends - lists.starts) // 4
        return _count_varints(*_gather(self.data, lists.starts, lists.ends))

    def column(self, name: str) -> Column:
        """Copy out a feature's lists, as a sample for each record that has it."""
        lists = self.lists[name]
        data, offsets = _gather(self.data, lists.starts, lists.ends)
        if lists.kind == INTEGERS:
            return Column(_varints(data), _count_varints(data, offsets)[:, None])
        values = data.view("<f4") if lists.kind == FLOATS else binary_array(data, offsets)
        return Column(values, self.lengths(name)[:, None])


class _Layout(NamedTuple):
    """Holds one record's lists, and its other bytes. Records that share those bytes share the lists."""

    size: int
    lists: Mapping[str, Lists]
    places: np.ndarray
    skeleton: np.ndarray


class Parser:
    """Parses blocks, and remembers a layout that all records of one had."""

    def __init__(self) -> None:
        self._layout: _Layout | None = None

    def parse(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Block:
        try:
            lists = self._of_one_layout(data, starts, ends) or _find_lists(data, starts, ends)
            return Block(data, len(starts), _with_whole_integers(data, lists))
        except _Irregular:
            data, offsets = _rewritten(data, starts, ends)
        try:
            return Block(data, len(starts), _find_lists(data, offsets[:-1], offsets[1:]))
        except _Irregular:
            raise NotExamples(0, "is not a tf.train.Example, or one soon after it is not") from None

    def _of_one_layout(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, Lists]:
        size, count = int(ends[0] - starts[0]), len(starts)
        if count < 2 or (ends - starts != size).any():
            return {}
        records = data[starts[0] :]
        records = np.ndarray((count, size), np.uint8, records, strides=(int(starts[1] - starts[0]), 1))
        layout = self._layout
        if layout is None or layout.size != size or (records[0, layout.places] != layout.skeleton).any():
            layout = self._layout = _layout_of(records[0])
        if (records[:, layout.places] != layout.skeleton).any():
            return {}
        rows = np.arange(count)
        return {
            name: Lists(
                one.kind,
                rows,
                one.spans.repeat(count),
                (starts[:, None] + one.starts).reshape(-1),
                (starts[:, None] + one.ends).reshape(-1),
            )
            for name, one in layout.lists.items()
        }


def _layout_of(record: np.ndarray) -> _Layout:
    lists = _find_lists(record, np.array([0]), np.array([len(record)]))
    is_skeleton = np.ones(len(record), bool)
    for one in lists.values():
        for start, end in zip(one.starts.tolist(), one.ends.tolist(), strict=True):
            is_skeleton[start:end] = False
    places = np.flatnonzero(is_skeleton)
    return _Layout(len(record), lists, places, record[places])


def _find_lists(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, Lists]:
    owners, starts, ends = _repeated(data, *_only_field(data, starts, ends, _FIRST))
    if not len(owners):
        return {}
    key_starts, key_ends = _field(data, starts, ends, _FIRST)
    starts, ends = _only_field(data, key_ends, ends, _SECOND)
    kinds = np.where(starts < ends, data.take(starts, mode="clip"), 0)
    starts, ends = _only_field(data, starts, ends, kinds)
    packed = np.flatnonzero(kinds != BYTES)
    starts[packed], ends[packed] = _only_field(data, starts[packed], ends[packed], _FIRST)
    if (
        not set(np.flatnonzero(np.bincount(kinds))) <= {0, *DTYPES}
        or ((ends - starts)[kinds == FLOATS] & 3).any()
    ):
        raise _Irregular
    keys = pc.dictionary_encode(binary_array(*_gather(data, key_starts, key_ends)))
    numbers = np.frombuffer(keys.indices.buffers()[1], np.int32, len(keys))
    by_key = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    found = {}
    for key, entries in zip(keys.dictionary.to_pylist(), by_key, strict=True):
        name = _name(key, int(owners[entries[0]]))
        if (np.diff(owners[entries]) == 0).any():  # A key is there twice.
            raise _Irregular
        entries = entries[kinds[entries] != 0]  # To TensorFlow, a feature of no kind is absent.
        if not len(entries):
            continue
        kind, rows = int(kinds[entries[0]]), owners[entries]
        if (others := kinds[entries] != kind).any():
            raise NotExamples(int(rows[others.argmax()]), other_kind(name))
        if kind == BYTES:
            lists, *spans = _repeated(data, starts[entries], ends[entries])
            found[name] = Lists(kind, rows, np.bincount(lists, minlength=len(rows)), *spans)
        else:
            found[name] = Lists(kind, rows, np.ones(len(rows), np.int64), starts[entries], ends[entries])
    return found


def other_kind(name: str) -> str:
    return f"has another kind of list for '{name}' than the records before it"


def _name(key: bytes, row: int) -> str:
    try:
        if key.startswith(bytes([_FIRST])):  # It is no text, but a message inside some other kind of record.
            raise NotExamples(row, "is not a tf.train.Example")
        return key.decode()
    except UnicodeDecodeError:
        raise _Irregular from None


def _with_whole_integers(data: np.ndarray, found: dict[str, Lists]) -> dict[str, Lists]:
    for lists in found.values():
        if lists.kind == INTEGERS and (data[lists.ends[lists.starts < lists.ends] - 1] > 0x7F).any():
            raise _Irregular
    return found


def _field(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, tag: int | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the content of the field at each start. An empty message counts as an empty field."""
    filled = starts < ends
    if not filled.any():
        return starts.copy(), ends.copy()
    content = starts + 2
    byte = data.take(starts + 1, mode="clip")
    sizes, going_on = (byte & 0x7F).astype(np.int64), filled & (byte > 0x7F)
    for shift in (7, 14, 21, 28):
        if not going_on.any():
            break
        byte = data.take(content, mode="clip") * going_on
        sizes |= (byte & 0x7F).astype(np.int64) << shift
        content += going_on
        going_on = byte > 0x7F
    sizes += content
    if (filled & (going_on | (sizes > ends) | (data.take(starts, mode="clip") != tag))).any():
        raise _Irregular
    return np.where(filled, content, ends), np.where(filled, sizes, ends)


def _only_field(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, tag: int | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    content = _field(data, starts, ends, tag)
    if (content[1] != ends).any():
        raise _Irregular
    return content


def _repeated(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the message, start and end of each repeat of field 1, in the order of the bytes."""
    owners, steps = np.arange(len(starts)), []
    while True:
        going_on = starts < ends
        owners, starts, ends = owners[going_on], starts[going_on], ends[going_on]
        if len(owners) < _FEW:
            break
        content, starts = _field(data, starts, ends, _FIRST)
        steps.append(np.stack([owners, content, starts]))
    view, rest = data.data, []
    for owner, position, end in zip(owners.tolist(), starts.tolist(), ends.tolist(), strict=True):
        while position < end:
            if view[position] != _FIRST:
                raise _Irregular
            size, position = _varint(view, position + 1, end)
            rest.append((owner, position, position + size))
            position += size
    table = np.concatenate([*steps, np.array(rest, np.int64).reshape(-1, 3).T], axis=1)
    return tuple(table.take(np.argsort(table[1], kind="stable"), axis=1))


def _varint(view: memoryview, position: int, end: int) -> tuple[int, int]:
    """Read a length, and return it with the start of the bytes that it counts."""
    size = 0
    for place in range(position, min(position + 5, end)):
        size |= (view[place] & 0x7F) << 7 * (place - position)
        if view[place] < 0x80:
            if place + size < end:
                return size, place + 1
            break
    raise _Irregular


def _rewritten(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Have protobuf write the records again, which packs their lists and settles repeated keys."""
    records = []
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        record = data[start:end].tobytes()
        if (rewritten := _as_message(Example, record)) is None:
            is_sequence = _as_message(SequenceExample, record) is not None
            raise NotExamples(row, f"is {'a SequenceExample, and ' * is_sequence}not a tf.train.Example")
        records.append(rewritten)
    return np.frombuffer(b"".join(records), np.uint8), offsets_of(np.array(list(map(len, records))))


def _as_message(kind: type, record: bytes) -> bytes | None:
    try:
        message = kind.FromString(record)  # type: ignore[attr-defined]
    except DecodeError:
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    rewritten: bytes = message.SerializeToString(deterministic=True)
    return rewritten if len(rewritten) == size else None


def _gather(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy ascending spans together, and return the bytes with each span's offset."""
    sizes = ends - starts
    offsets = offsets_of(sizes)
    if not offsets[-1]:
        return np.empty(0, np.uint8), offsets
    if (sizes == (size := int(sizes[0]))).all():
        at_each_byte = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        return at_each_byte[starts].view(np.uint8), offsets
    spans_and_gaps = binary_array(data, np.stack([starts, ends], axis=1).reshape(-1))
    spans = spans_and_gaps.take(np.arange(0, len(spans_and_gaps), 2))
    return np.frombuffer(spans.buffers()[2], np.uint8, int(offsets[-1])), offsets


def _count_varints(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    continued = np.flatnonzero(data > 0x7F)
    if (continued[9:] - continued[:-9] == 9).any():
        raise NotExamples(0, "or one soon after it has an integer of more than 64 bits")
    return np.diff(offsets - np.searchsorted(continued, offsets))


def _varints(data: np.ndarray) -> np.ndarray:
    if data.max(initial=0) < 0x80:
        return data.astype(np.int64)
    lasts = np.flatnonzero(data < 0x80)
    sizes = np.diff(lasts, prepend=-1)
    values = data[lasts].astype(np.uint64)
    for back in range(1, sizes.max()):  # From the last byte, which holds the highest bits.
        longer = np.flatnonzero(sizes > back)
        values[longer] = values[longer] << np.uint64(7) | data[lasts[longer] - back] & 0x7F
    return values.view(np.int64)
