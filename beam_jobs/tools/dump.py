"""Prints one field of every record as lines, or finds the values of it that repeat."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat

from beam_jobs.tools.inputs.fields import FieldDecoder
from beam_jobs.tools.inputs.record_file import RecordFile
from beam_jobs.tools.repeats import Repeats
from beam_jobs.tools.text import line_of
from beam_jobs.wording import counted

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
