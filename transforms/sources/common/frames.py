"""The rules by which a pandas DataFrame becomes fields, whether it comes from HDF5 or from a pickle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transforms.sources.common.members import unique_names
from transforms.sources.common.memory import key_text


def column_name(label: Any) -> str:
    """Turn a column's label into text. The levels of a MultiIndex are joined with slashes."""
    if isinstance(label, tuple):
        return "/".join(filter(None, map(column_name, label)))
    # An object that was not unpickled is callable, and its text would name a class and not the column.
    if isinstance(label, list | dict | np.ndarray) or callable(label):
        raise ValueError("a column's name is not text or a number")
    return key_text(label)


def name_columns(
    columns: list[tuple[str, Any]], index: Sequence[tuple[Any, Any]]
) -> tuple[dict[str, Any], list[str]]:
    """Return the columns and index levels by unique name, and the names of the levels to hide."""
    names = unique_names([name for name, _ in columns])
    named, hidden = {name: values for name, (_, values) in zip(names, columns, strict=True)}, []
    titles = [
        column_name(label) if label is not None else "index" if len(index) == 1 else f"level_{level}"
        for level, (label, _) in enumerate(index)
    ]
    levels = unique_names(names + titles)[len(names) :]
    for name, title, (label, values) in zip(levels, titles, index, strict=True):
        named[name] = values
        if label is None or title in names:  # The latter is most often a copy of that column.
            hidden.append(name)
    return named, hidden


def categorical(categories: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Look up each code's category. A negative code gives None or a masked value."""
    if codes.dtype.kind != "i" or (codes >= len(categories)).any():
        raise ValueError("a code has no category")
    if not len(categories):
        return np.ma.masked_all(codes.shape)
    if categories.dtype.kind == "O":
        return np.append(categories, [None])[codes.clip(min=-1)]
    return np.ma.masked_array(categories[codes.clip(min=0)], codes < 0)
