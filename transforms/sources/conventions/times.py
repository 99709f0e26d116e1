"""Reads netCDF's units of time, such as "days since 2020-01-01"."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardwright.errors import SourceError
from shardwright.format.meaning import Missing

_MICROSECONDS = {
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
_UNITS = re.compile(
    r"\s*(?P<step>[a-z]+?)s? +since +(?P<year>\d{1,4})(-(?P<month>\d\d?)(-(?P<day>\d\d?))?)?"
    r"([ T]+(?P<hour>\d\d?)(:(?P<minute>\d\d?)(:(?P<second>\d\d?(\.\d*)?))?)?)?"
    r" *(Z|UTC|GMT|[+-]?0+(:00)?)?\s*",
    re.IGNORECASE,
)
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")
_FIRST_GREGORIAN_DAY = np.datetime64("1582-10-15")
_SYNONYMS = {"365_day": "noleap", "366_day": "all_leap"}


@dataclass(frozen=True)
class Clock:
    step: str
    origin: str  # In ISO 8601, or as the file has it.
    calendar: str | None  # None: NumPy's own, so the times can be given as datetime64.

    @classmethod
    def of(cls, units: str, calendar: Any) -> Self | None:
        """Parse a variable's `units` and `calendar`. None if they are no units of time."""
        if " since " not in units:
            return None
        calendar = calendar.strip().lower() if isinstance(calendar, str) else "standard"
        match = _UNITS.fullmatch(units)
        if match and (step := match["step"].lower()) in _MICROSECONDS and calendar in _GREGORIAN:
            try:
                day = np.datetime64(f"{match['year']:0>4}-{match['month'] or 1:0>2}-{match['day'] or 1:0>2}")
            except ValueError:
                day = None
            if day is not None and (day >= _FIRST_GREGORIAN_DAY or calendar == "proleptic_gregorian"):
                parts = (
                    float(match[name] or 0) * _MICROSECONDS[name] for name in ("hour", "minute", "second")
                )
                origin = day + np.timedelta64(round(sum(parts)), "us")
                return cls(f"{step}s", str(np.datetime_as_string(origin, "auto")), None)
        step, _, start = units.partition(" since ")
        return cls(step.strip(), start.strip(), _SYNONYMS.get(calendar, calendar))

    def __str__(self) -> str:
        return f"{self.step} since {self.origin}" + (f" ({self.calendar})" if self.calendar else "")

    def datetimes(self, numbers: np.ndarray, missing: Missing | None) -> np.ndarray:
        """Convert to datetime64[us], with NaT for missing values."""
        step = _MICROSECONDS[self.step.removesuffix("s")]
        absent = (missing or Missing()).mask(numbers)
        numbers = np.where(absent, 0, numbers)
        if (np.abs(numbers.astype(float)) * step >= 2**62).any():
            raise SourceError(
                "it has a time that no datetime64 holds. Give it a `_FillValue`, or correct it."
            )
        whole = numbers.astype(np.int64)
        fraction = np.rint((numbers - whole).astype(float) * step).astype(np.int64)
        times = np.datetime64(self.origin, "us") + (whole * step + fraction).astype("m8[us]")
        times[absent] = np.datetime64("NaT", "us")
        return np.asarray(times)
