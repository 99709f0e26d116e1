"""Lets an operation report what is wrong, for all samples or for some of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transforms.expressions.language import MOST_AXES
from transforms.expressions.samples import Lengths, PerSample, Samples, is_fixed, product, starts_of

Cause = str | Callable[[int], str]  # The function takes the number of a sample.


class Mistake(Exception):
    """An operation cannot work on these types, whatever the data."""


class BlockTooLarge(Exception):
    """The samples must be evaluated in smaller groups."""


class Call:
    """Collects the failures of one operation on one block.

    A failure travels with its sample's value, and is raised only if it reaches a result. That is how
    `len(x) > 0 and x[0] > 1` passes over empty samples although both sides are computed for all.
    """

    def __init__(self, count: int, most_in_sample: PerSample, most_in_block: int) -> None:
        self.count = count
        self.failures: list[tuple[np.ndarray, Cause]] = []
        self.used: dict[int, np.ndarray] = {}  # The samples in which an operand matters, if not in all.
        self._most_in_sample = most_in_sample
        self._most_in_block = most_in_block

    def fail(self, wrong: Any, cause: Cause) -> None:
        """Fail the samples that `wrong` marks. A single truth value does not depend on the data."""
        if np.ndim(wrong):
            if wrong.any():
                self.failures.append((wrong, cause))
        elif wrong:
            raise Mistake(cause if isinstance(cause, str) else cause(0))

    def fail_elements(self, wrong: np.ndarray, size: PerSample, cause: Cause) -> None:
        """Fail the samples with an element that `wrong` marks. A function is given that element's place."""
        if wrong.any():
            places = np.flatnonzero(wrong)
            firsts = np.searchsorted(places, starts_of(size, self.count))
            describe = cause if isinstance(cause, str) else lambda row: cause(int(places[firsts[row]]))
            self.fail(np.diff(firsts) > 0, describe)

    def require_equal(self, first: PerSample, second: PerSample, what: str, unless: Any = False) -> None:
        def describe(row: int) -> str:
            return f"{what} have the lengths {at(first, row)} and {at(second, row)}, which do not match."

        self.fail((first != second) & np.logical_not(unless), describe)

    def allow(self, lengths: Sequence[PerSample]) -> Lengths:
        """Check a result's size before it is made. Samples that would be too large fail, and are emptied."""
        self.fail(len(lengths) > MOST_AXES, f"this has more than {MOST_AXES} axes.")
        # In floats, which do not wrap around. An empty axis does not make the work on the others vanish.
        fixed = product(float(max(length, 1)) for length in lengths if is_fixed(length))
        size = fixed * product(np.maximum(length, 1.0) for length in lengths if not is_fixed(length))
        most = self._most_in_sample
        too_large = (size if self.count else fixed) > most
        if np.any(too_large):
            self.fail(
                too_large, lambda row: f"this makes more than {at(most, row):,} elements for one sample."
            )
            lengths = [length if is_fixed(length) else length * ~too_large for length in lengths]
            size = np.where(too_large, fixed, size)
        if self.count > 1 and (size.sum() if np.ndim(size) else size * self.count) > self._most_in_block:
            raise BlockTooLarge
        return tuple(lengths)

    def each(self, x: Samples) -> Samples:
        """Give every sample its own copy of a constant."""
        if x.is_constant:
            self.allow(x.lengths)
        return x.repeated(self.count)


def at(number: PerSample, row: int) -> int:
    return number if is_fixed(number) else int(number[row])
