"""Chooses exactly k of n records in one pass, by Knuth's Algorithm S."""

import random
from collections.abc import Iterator


def sample_mask(wanted: int, total: int, generator: random.Random) -> Iterator[bool]:
    """Yield whether to take each record in turn, and False ever after. Every choice is equally likely."""
    while True:
        taken = wanted > 0 and generator.random() * total < wanted
        wanted, total = wanted - taken, total - 1
        yield taken
