"""Finds file names that sort one way as text, and another way as the numbers or dates that they hold."""

import itertools
import re
from collections.abc import Sequence

from shardwright.errors import natural_order

_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_MONTH = re.compile(
    rf"[-_. ]?(?<![a-z])(?:{'|'.join(f'({month})' for month in _MONTHS)})(?![a-z])[-_. ]?", re.IGNORECASE
)
# Not after another number: in 2020_01_15_2030, the end is a time of day.
_YEAR_LAST = re.compile(r"(?<!\d)(?<!\d[-_. ])(\d\d?)[-_. ](?:(\d\d?)[-_. ])?((?:19|20)\d\d)(?!\d)")


def out_of_order(paths: Sequence[str]) -> tuple[str, str] | None:
    """Return two neighbours among sorted paths of which the second has the lower number or earlier date."""
    numbered = [_MONTH.sub(lambda month: f"-{month.lastindex}-", path) for path in paths]
    dates = {date for path in numbered for date in _YEAR_LAST.findall(path)}
    readings = [numbered]
    if dates:  # 01-02-2020 is in January or February, unless another name rules one out.
        readings = [
            [_YEAR_LAST.sub(year_first, path) for path in numbered]
            for month, year_first in ((0, r"\3-\1-\2"), (1, r"\3-\2-\1"))
            if all(1 <= int(date[month] or 0) <= 12 for date in dates)
        ] or readings
    for reading in readings:
        for at, (first, second) in enumerate(itertools.pairwise(map(natural_order, reading))):
            if first[::2] == second[::2] and first > second:
                return paths[at], paths[at + 1]
    return None
