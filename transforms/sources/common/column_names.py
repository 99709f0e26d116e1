"""Names the columns of a table whose titles are empty or repeated."""

from collections import Counter
from collections.abc import Sequence


def unique_names(titles: Sequence[str]) -> list[str]:
    """Name each column: a second `x` is `x.1`, as in pandas, and an untitled third column `column_3`."""
    taken = set(titles)
    seen = set()
    repeats: Counter[str] = Counter()
    names = []
    for position, title in enumerate(titles, 1):
        name = base = title or f"column_{position}"
        if not title or title in seen:
            while name in taken:
                repeats[base] += 1
                name = f"{base}.{repeats[base]}"
        seen.add(title)
        taken.add(name)
        names.append(name)
    return names
