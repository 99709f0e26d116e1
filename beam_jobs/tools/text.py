"""Values and tables as lines of text. Nothing that a file holds can break a line or steer a terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_RAW_BYTES = range(0xDC80, 0xDD00)  # Where "surrogateescape" puts the bytes that are not UTF-8.


def line_of(value: Any) -> str:
    """Exactly: a float has the fewest digits that give it back. Spaces part numbers, and tabs part texts."""
    if isinstance(value, bytes | str):
        return escape(value)
    values = np.ravel(value)
    if values.dtype.kind == "O":
        return "\t".join(map(escape, values))
    if values.dtype.kind in "bm":
        values = values.astype(np.int64)
    return " ".join(map(str, values.tolist() if values.dtype.kind in "iu" else values))


def escape(value: bytes | str) -> str:
    """With Python's escapes for the backslash, what cannot be printed, and bytes that are not UTF-8."""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    return text if text.isprintable() and "\\" not in text else "".join(map(_escape_character, text))


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns under a header row. Columns of integers are set to the right."""
    cells = [["" if cell is None else escape(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if isinstance(cell, int) else str.ljust for cell in rows[-1]]
    return "\n".join(
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _escape_character(character: str) -> str:
    code = ord(character)
    if code in _RAW_BYTES:
        return f"\\x{code & 0xFF:02x}"
    if character.isprintable() and character != "\\":
        return character
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(character)[1:-1]
