"""Formats numbers and tables for people. Nothing that a file holds can break a line or steer a terminal."""

from collections.abc import Iterable, Sequence

from shardwright.errors import printable

WHERE_DROPPED = "samples that `where` dropped"  # Also its key among a manifest's counters.

_RAW_BYTES = range(0xDC80, 0xDD00)  # Where "surrogateescape" puts the bytes that are not UTF-8.


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape(value: bytes | str) -> str:
    """Use Python's escapes for the backslash, what cannot be printed, and bytes that are not UTF-8."""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    return text if text.isprintable() and "\\" not in text else "".join(map(_escape_character, text))


def itemised(lines: Iterable[str]) -> str:
    """Put each item of a message on an indented line of its own."""
    return "".join(f"\n  {printable(line)}" for line in lines)


def error_lines(message: str) -> str:
    """Format an error. Only its first line starts at the margin, so no name in it can pose as a message."""
    first, *others = map(printable, message.split("\n"))
    return "\n".join([f"error: {first}", *(line if line.startswith(" ") else f"  {line}" for line in others)])


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align columns under a header row. Columns of integers are set to the right."""
    cells = [["" if cell is None else escape(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if isinstance(cell, int) else str.ljust for cell in rows[-1]]
    return "\n".join(
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def _escape_character(character: str) -> str:
    code = ord(character)
    if code in _RAW_BYTES:
        return f"\\x{code & 0xFF:02x}"
    if character.isprintable() and character != "\\":
        return character
    return f"\\u{code:04x}" if 0x80 <= code <= 0xFF else ascii(character)[1:-1]
