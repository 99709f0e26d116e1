"""What reading files showed that the user should hear of."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Notes:
    """The guesses, counts and warnings of any number of files."""

    guesses: dict[str, list[Any]] = field(default_factory=dict)  # Each distinct value, in the files' order.
    counters: Counter[str] = field(default_factory=Counter)
    # For each warning: its first file, and how many have it.
    warnings: dict[str, tuple[str, int]] = field(default_factory=dict)
    notices: dict[str, None] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Why, by the array's name.

    def warn(self, warning: str, path: str, files: int = 1) -> None:
        first, count = self.warnings.get(warning, (path, 0))
        self.warnings[warning] = first, count + files

    def add(self, later: "Notes") -> None:
        for key, values in later.guesses.items():
            known = self.guesses.setdefault(key, [])
            known += [value for value in values if value not in known]
        self.counters.update(later.counters)
        for warning, (path, files) in later.warnings.items():
            self.warn(warning, path, files)
        self.notices |= later.notices
        self.left_out |= later.left_out

    def warning_lines(self) -> list[str]:
        return [
            f"{path}{f' and {files - 1} more files' if files > 1 else ''}: {warning}"
            for warning, (path, files) in self.warnings.items()
        ]
