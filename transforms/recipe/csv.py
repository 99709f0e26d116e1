"""Defines the `source.csv` section of a recipe."""

import io
import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from transforms.recipe.section import Section

DEFAULT_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "\\N")
ISO_DATES = "iso"

_CHARACTER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "none": ""}


class CsvOptions(Section):
    """How CSV files are read. A key that you do not set is found from each file."""

    encoding: str | None = None
    """The encoding of files that are not UTF-8 and have no byte order mark, such as `cp1252`."""
    separator: str | None = None
    """One character, `tab`, or `space` for any run of spaces.

    By default a comma, semicolon, tab or bar is found, or spaces if most columns are numbers, or what Excel's
    `sep=` line says.
    """
    quote: Literal['"', "'", ""] | None = None
    """The character around cells that hold separators, or `""` if quotes are ordinary text.

    By default the double quote, but none in a tab-separated file whose quotes do not pair up.
    """
    escape: Literal["\\", ""] | None = None
    """A backslash if it stands before quotes inside a quoted cell, or `""` if those are doubled."""
    skip_lines: NonNegativeInt | None = None
    """The number of lines above the table, empty ones included.

    By default titles, export details and `#` comments are skipped.
    """
    header: bool | None = None
    """Whether the table's first row names the columns."""
    columns: list[str] | None = None
    """Names for the columns, in the file's order. By default the header's, or `column_1`, `column_2`..."""
    skip_after_header: NonNegativeInt | None = None
    """The number of rows, such as units, between the header and the data."""
    skip_footer: NonNegativeInt | None = None
    """The number of lines, such as totals, below the data. Empty ones do not count."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    thousands: Literal[",", ".", " ", "'", ""] | None = None
    """The mark between groups of digits, or `""` for none.

    By default it may be the mark that is not the decimal one, an apostrophe or a no-break space.
    """
    missing: list[str] | None = None
    """The cells that mean "no value", in every column.

    The list replaces the default: the empty cell, `NA`, `N/A`, `n/a`, `#N/A`, `<NA>`, `NULL`, `null`, `NaN`,
    `nan` and a backslash with `N`.
    """
    trim: bool | None = None
    """Whether text loses the spaces around it, as it does by default. Those inside quotes always stay."""
    dates: dict[str, str] = Field(default_factory=dict)
    """Columns to read as `datetime64[us]`. By default dates stay text.

    Give a list for ISO 8601, or a `strptime` format for each, as in `{day: "%d.%m.%Y"}`. A time with an
    offset is stored in UTC.
    """
    types: dict[str, Literal["text", "number"]] = Field(default_factory=dict)
    """`text` or `number` for some columns, as in `{code: text}`.

    Text is kept as written, and only its empty cells are missing.
    """

    @field_validator("separator", "quote", "escape", "thousands", mode="before")
    @classmethod
    def _character_by_name(cls, value: Any) -> Any:
        return _CHARACTER_NAMES.get(value.lower(), value) if isinstance(value, str) else value

    @field_validator("missing", mode="before")
    @classmethod
    def _one_token(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value

    @field_validator("dates", mode="before")
    @classmethod
    def _dates_in_short(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        return dict.fromkeys(map(str, names), ISO_DATES) if isinstance(names, list) else value

    @field_validator("dates")
    @classmethod
    def _check_formats(cls, dates: dict[str, str]) -> dict[str, str]:
        for format in dates.values():
            codes = re.findall("%(.?)", format.replace("%%", ""))
            known = (
                codes and set(codes) <= set("aAbBcdfGHIjmMpSuUVwWxXyYzZ") and len(set(codes)) == len(codes)
            )
            if format != ISO_DATES and not known:
                raise ValueError(f"'{format}' is not a date format. Use iso, or one like \"%d/%m/%Y\"")
        return dates

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, mark: str | None) -> str | None:
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in "\0\r\n\"'\\"):
            raise ValueError('give one ASCII character, such as ";", or the word tab or space')
        return mark

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), name or "utf-8")
        except LookupError:
            raise ValueError(f"'{name}' is not a text encoding. Use one like utf-8 or cp1252") from None
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError("decimal and thousands must differ")
        if self.columns is not None and not 0 < len(set(self.columns)) == len(self.columns):
            raise ValueError("columns needs a different name for each column")
        return self
