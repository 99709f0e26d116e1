"""Finds values that occur more than once, in eight bytes of memory for each value."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from xxhash import xxh3_64_intdigest

from beam_jobs.wording import counted


class Repeats:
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
