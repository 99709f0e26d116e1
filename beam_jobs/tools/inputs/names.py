"""Reads the names of other programs' files: which hold records, their split, and gaps in their numbering."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from shardwright.errors import listed
from shardwright.example.schema import USUAL_SPLITS
from shardwright.format.folder import BOOKKEEPING
from shardwright.io import storage

_RECORD_NAME = re.compile(
    r"\.(tfrec|tfrecords?|tfr|records?)([-_]\d+(-of-\d+)?)?(\.(gz|gzip|zz|zlib))?$", re.I
)
_SIDECAR_NAME = re.compile(r"\.(meta|json|idx|index|crc|labels\.txt)$|/(_SUCCESS|LICENSE)$")
_SPLIT = re.compile(f"(?<![a-z])({'|'.join(USUAL_SPLITS)})(?![a-z])", re.I)
_ONE_OF = re.compile(r"(.*?)(\d+)(-of-(\d+)\D*)")
_NUMBERED = re.compile(r"(.*[-_.])(\d+)(\D*)")


class Gap(NamedTuple):
    text: str
    certain: bool  # Whether the names state how many files there are.
    members: list[str]  # The given files of this series.


def is_record_name(path: str) -> bool:
    return _RECORD_NAME.search(path) is not None


def is_sidecar_name(path: str) -> bool:
    return _SIDECAR_NAME.search(path) is not None


def is_hidden(relative_path: str) -> bool:
    return any(step.startswith(".") or step == BOOKKEEPING for step in relative_path.split("/"))


def split_in(path: str) -> str | None:
    """Return a usual name of a split in the file's name, or as the name of its folder."""
    folder, name = posixpath.split(path)
    if words := _SPLIT.findall(name):
        return str(words[-1])
    match = _SPLIT.fullmatch(posixpath.basename(folder))
    return match[0] if match else None


def gaps_around(paths: Iterable[str]) -> Iterator[Gap]:
    """Yield the files that are missing from a numbered series, such as x-00001-of-00003, in each folder."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[storage.parent(path)].append(posixpath.basename(path))
    for folder, names in by_folder.items():
        present = _by_series(storage.list_names(folder))
        for series, members in _by_series(names).items():
            prefix, suffix, total = series
            numbers = sorted({int(number) for number in [*present[series], *members]})
            first = 1 if numbers[0] > 0 and numbers[-1] == total else 0
            if total is None and not (numbers[0] == 0 and numbers[-1] < 2 * len(numbers)):
                continue  # Run numbers or dates, more likely than shard numbers.
            end = numbers[-1] + 1 if total is None else first + total
            width = min(map(len, members))
            edges = [first - 1, *(number for number in numbers if number < end), end]
            absent = [
                f"{prefix}{before + 1:0{width}d}{suffix}"
                + (f" to {prefix}{after - 1:0{width}d}{suffix}" if after - before > 2 else "")
                for before, after in pairwise(edges)
                if after - before > 1
            ]
            if absent:
                given = [storage.join(folder, f"{prefix}{number}{suffix}") for number in members]
                text = f"{folder}: missing from a series: {listed(absent, 100)}."
                yield Gap(text, total is not None, given)


def _by_series(names: Iterable[str]) -> defaultdict[tuple[str, str, int | None], list[str]]:
    series: defaultdict[tuple[str, str, int | None], list[str]] = defaultdict(list)
    for name in names:
        if match := _ONE_OF.fullmatch(name):
            series[match[1], match[3], int(match[4])].append(match[2])
        elif match := _NUMBERED.fullmatch(name):
            series[match[1], match[3], None].append(match[2])
    return series
