"""Reads the text file that goes with one image or volume: a caption, or a row for each object in it."""

import contextlib
import functools
import itertools
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from transforms.recipe.csv import CsvOptions
from transforms.sources.api import (
    PARSED_DTYPES,
    UNNAMED,
    ArraySource,
    Constant,
    ContiguousFields,
    Field,
    ReadOptions,
    Slices,
)
from transforms.sources.common.members import unique_names
from transforms.sources.common.memory import absent_rows
from transforms.sources.contiguous import ContiguousSource
from transforms.sources.csv import source as tables
from transforms.sources.csv.header import is_value
from transforms.sources.csv.text import decoded_text

_YOLO_COLUMNS = 5
_NOT_ANNOTATIONS = ("classes.", "labels.", "readme", "license", "notes.")
_NEIGHBOURS = 1000  # How many files are tried for one that is not empty.
_VOTES = 5
_JUDGED_LINES = 20


def open_source(path: str, options: ReadOptions) -> ArraySource:
    text = decoded_text(path, options.csv.encoding)
    folder, suffix = storage.parent(path), posixpath.splitext(path)[1]
    run = options.scratch and storage.parent(options.scratch)
    # One line of numbers may be a caption too, such as 42.
    is_clear = text and (len(text.strip().splitlines()) > 1 or not _is_table(text))
    model, model_text = (path, text) if is_clear else _typical_file(folder, suffix, options.csv.encoding, run)
    describes_table = (
        options.csv.model_copy(update={"encoding": None}).model_dump() != CsvOptions().model_dump()
    )
    if model_text and not describes_table and not _is_table(model_text):
        caption = ContiguousFields(path, 0, {}, {UNNAMED: Constant("string", text)})
        return ContiguousSource(caption, {UNNAMED: Field("string", (), len(text.encode()))})
    if text:
        return tables.open_source(path, options)
    names = options.csv.columns or unique_names([""] * _YOLO_COLUMNS)
    if model_text:
        with tables.open_source(model, replace(options, scratch=None)) as other:
            names = [name for name, field in other.fields.items() if not field.hidden]
    return _NoRows(names)


class _NoRows(ArraySource):
    def __init__(self, names: list[str]) -> None:
        self.fields = dict.fromkeys(names, Field(PARSED_DTYPES[0], (0,), 0, PARSED_DTYPES))

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: absent_rows(Field(dtype, (0,), 0), 0) for name, dtype in dtypes.items()}

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(_NoRows, list(self.fields))


def _is_table(text: str) -> bool:
    """Tell rows that are mostly numbers from prose. The first of several may hold names."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")][:_JUDGED_LINES]
    words = " ".join(lines[1:] or lines).translate(str.maketrans(",;|", "   ")).split()
    numbers = sum(map(is_value, words))
    return numbers == len(words) > 0 or (numbers > 2 and numbers * 2 > len(words))


@functools.lru_cache(16)
def _typical_file(folder: str, suffix: str, encoding: str | None, run: str | None) -> tuple[str, str]:
    """Return the path and text of a file that is of the kind that most in its folder are: prose or table.

    `run` only keeps one run from using what another has cached.
    """
    names = (
        name
        for name in storage.list_names(folder)
        if name.endswith(suffix) and not name.lower().startswith((".", *_NOT_ANNOTATIONS))
    )
    kinds: dict[bool, list[tuple[str, str]]] = {False: [], True: []}
    for name in itertools.islice(names, _NEIGHBOURS):
        with contextlib.suppress(SourceError):  # It is reported when its own turn comes.
            if text := decoded_text(path := storage.join(folder, name), encoding):
                kinds[_is_table(text)].append((path, text))
        if max(map(len, kinds.values())) == _VOTES:
            break
    most = kinds[len(kinds[True]) > len(kinds[False])]
    return most[0] if most else ("", "")
