"""What is compared to find equal sources, in a form that holds a million of them in a few megabytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from transforms.core.files import InputFile
from transforms.core.pickling import Stored

FIRST_ROWS_MARK = "rows:"  # Tells a digest of a source's first rows from one of all that a loader gave.
FIRST_PART = len(FIRST_ROWS_MARK) + 8
IN_DATASET = -1  # In place of a number within the run, for a source of an earlier commit.


class Identity(NamedTuple):
    """One source, as far as its equality with others goes."""

    number: int
    key: str
    path: str
    split: str | None  # The one that its path gives it.
    samples: int
    content: str  # A digest of its members, but for those that hold only the label or target.
    rest: str | None  # The other members, and the values in its path. None if the file has gone.
    output: str | None  # A digest of what a user's code made of it.
    first_rows: str | None  # See read/first_rows.py.
    size: int  # Of its first member's content. Negative if `content` is that member's etag.
    rows: bytes  # For each row of a table, a 64-bit digest of the files that it loads, or 0.
    file: InputFile | None  # To compare its later rows. Only with `first_rows`, and if it is still there.


@dataclass(frozen=True)
class Identities:
    """Consecutive sources. Their details wait in scratch, and are read only where a digest repeats."""

    digests: np.ndarray  # 64 bits of each `content`.
    sizes: np.ndarray
    rows: np.ndarray
    details: Stored[list[Identity]]
    starts: np.ndarray  # The first part of each `first_rows` that is known.

    @classmethod
    def of(cls, sources: Sequence[Identity], scratch: str | None, name: str) -> "Identities":
        return cls(
            np.array([xxhash.xxh3_64_intdigest(each.content.encode()) for each in sources], np.uint64),
            np.array([each.size for each in sources], np.int64),
            np.frombuffer(b"".join(each.rows for each in sources), "<u8"),
            Stored.of(list(sources), scratch, f"{name}.identities"),
            np.array([int(e.first_rows[:FIRST_PART][-8:], 16) for e in sources if e.first_rows], np.uint32),
        )
