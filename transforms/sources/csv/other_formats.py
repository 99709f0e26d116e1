"""Recognises text formats that are not CSV, but would pass for a table of wrong values."""

import json
import re

HEAD_BYTES = 16 << 10

_NUMBER = r"[-+]?+[\d.]++(?:[eE][-+]?\d++)?+"
_LIBSVM_ROW = re.compile(rf"{_NUMBER}(?:,{_NUMBER})*+(?:\s++(?:qid|\d++):{_NUMBER})*+\s*+(?:#.*)?")
_LIBSVM_PAIR = re.compile(r"\s(?!\d\d?:[0-5]\d(?!\S))\d++:")  # But not a time of day.
_JUDGED_LINES = 20
_LONGEST_WORD = len("-Infinity")  # In JSON, as Python writes it.


def other_format(head: bytes | bytearray) -> tuple[str, str] | None:
    """Name the format that a file's start is in, and a function that reads it."""
    first = head.splitlines()[:_JUDGED_LINES]
    if len(head) == HEAD_BYTES and first[1:]:
        first.pop()  # It may be cut short.
    lines = [text for line in first if (text := line.decode(errors="replace").strip())[:1] not in ("", "#")]
    if not lines:
        return None
    if lines[0].lower().startswith("%%matrixmarket"):
        return "Matrix Market", "scipy.io.mmread"
    if next((line for line in lines if line[0] != "%"), "").lower().startswith("@relation"):
        return "ARFF", "scipy.io.arff.loadarff"
    if all(line.startswith('{"') and line.endswith("}") for line in lines):
        return "JSON Lines", "pandas.read_json"
    if lines[0][0] in "[{" and _is_json(head):
        return "JSON", "json.load"
    # A row may be longer than the head, so each is judged without its last pair.
    starts = (line.rpartition(" ")[0] if len(line) > 1000 else line for line in lines)
    if all(map(_LIBSVM_ROW.fullmatch, starts)) and any(map(_LIBSVM_PAIR.search, lines)):
        return "libsvm (SVMlight)", "sklearn.datasets.load_svmlight_file"
    return None


def _is_json(head: bytes | bytearray) -> bool:
    """Tell whether a file's start is one JSON document, or would be but for where it is cut."""
    try:
        json.loads(text := head.decode(errors="replace"), parse_int=str)
    except RecursionError:
        return False
    except json.JSONDecodeError as error:
        is_at_the_cut = error.pos + _LONGEST_WORD >= len(text) or error.msg.startswith("Unterminated")
        return len(head) == HEAD_BYTES and is_at_the_cut and not error.msg.startswith("Extra")
    return True
