"""Prints one field of every record as lines, or finds the values of it that repeat."""

import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from beam_jobs.tools.inputs.fields import FieldDecoder
from beam_jobs.tools.inputs.record_file import RecordFile
from beam_jobs.wording import counted, escape

_log = logging.getLogger("shardwright")


def lines(files: Sequence[RecordFile], field: FieldDecoder) -> Iterator[str]:
    """Yield one line for each record, empty where it lacks the field."""
    absent = held = 0
    for file in files:
        for value in field.values(file):
            if value is None:
                # Held back, so that a misspelt name prints an error and nothing else.
                absent, held = absent + 1, held + 1
                continue
            if held:
                yield from repeat("", held)
                held = 0
            yield line_of(value)
    field.check_found()
    yield from repeat("", held)
    if absent:
        _log.warning("'%s' is absent from %s, whose lines are empty.", field.name, counted(absent, "record"))


def repeated(files: Sequence[RecordFile], field: FieldDecoder) -> dict[str, Counter[str]]:
    """Return each value that more than one record has, with its count in each split."""

    def read() -> Iterator[tuple[str, str]]:
        for file in files:
            yield from (
                (file.split or "", line_of(value)) for value in field.values(file) if value is not None
            )

    repeats = Repeats()
    for _, line in read():
        repeats.add(line)
    field.check_found()
    return repeats.confirm(read)


class Repeats:
    """Finds values that occur more than once, in eight bytes of memory for each value."""

    def __init__(self) -> None:
        self._hashes = array("Q")

    def add(self, value: str) -> None:
        self._hashes.append(xxh3_64_intdigest(value.encode()))

    def confirm(self, read_again: Callable[[], Iterable[tuple[str, str]]]) -> dict[str, Counter[str]]:
        """Return each repeated value, with its count in each split.

        Only if two hashes are equal are the values, each after its split, read again and compared.
        """
        hashes = np.frombuffer(self._hashes, np.uint64)
        hashes.sort()
        suspects = set(np.unique(hashes[1:][hashes[1:] == hashes[:-1]]).tolist())
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for split, value in read_again() if suspects else ():
            if xxh3_64_intdigest(value.encode()) in suspects:
                counts[value][split] += 1
        return {value: splits for value, splits in counts.items() if splits.total() > 1}


def summary(name: str, repeats: dict[str, Counter[str]]) -> str:
    if not repeats:
        return f"No value of '{name}' occurs twice."
    across = sum(len(splits) > 1 for splits in repeats.values())
    return (
        f"Duplicates: {counted(len(repeats), 'value')} of '{name}', {across} of them in more than one split."
    )


def line_of(value: Any) -> str:
    """Format a value exactly, floats in their fewest digits. Spaces separate numbers, and tabs texts."""
    if isinstance(value, bytes | str):
        return escape(value)
    values = np.ravel(value)
    if values.dtype.kind == "O":
        return "\t".join(map(escape, values))
    if values.dtype.kind in "bm":
        values = values.astype(np.int64)
    return " ".join(map(str, values.tolist() if values.dtype.kind in "iu" else values))
