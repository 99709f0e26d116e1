"""Formats a value as one line of text."""

from typing import Any

import numpy as np

from beam_jobs.wording import escape


def line_of(value: Any) -> str:
    """Format a value exactly, floats in their fewest digits. Spaces separate numbers, and tabs texts."""
    if isinstance(value, bytes | str):
        return escape(value)
    values = np.ravel(value)
    if values.dtype.kind == "O":
        return "\t".join(map(escape, values))
    if values.dtype.kind in "bm":
        values = values.astype(np.int64)
    return " ".join(map(str, values.tolist() if values.dtype.kind in "iu" else values))
