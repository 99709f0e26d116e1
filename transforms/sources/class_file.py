"""Reads WebDataset's `.cls` files, which hold the class of one sample as text."""

import functools
import re
from collections.abc import Callable, Mapping

from shardwright.io import storage
from transforms.sources.api import (
    UNNAMED,
    ArraySource,
    Column,
    Constant,
    ContiguousFields,
    Field,
    Format,
    ReadOptions,
    Slices,
    SourceError,
)
from transforms.sources.contiguous import constant_column

_INDEX = re.compile(rb"\s*-?\d{1,18}\s*")


class ClassFile(ArraySource):
    """One whole number."""

    fields = {UNNAMED: Field("int64", (), 8)}  # noqa: RUF012

    def __init__(self, index: int) -> None:
        self._index = index

    def read(self, dtypes: Mapping[str, str], slices: Slices, /) -> dict[str, Column]:
        return dict.fromkeys(dtypes, constant_column([Constant("int64", self._index)]))

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(ClassFile, self._index)

    def contiguous(self, names: list[str]) -> ContiguousFields:
        return ContiguousFields("", 0, {}, {UNNAMED: Constant("int64", self._index)})


def open_source(path: str, options: ReadOptions) -> ClassFile:
    if not _INDEX.fullmatch(text := storage.read_source(path)):
        raise SourceError("a .cls file holds the index of a class, and this one does not. Correct it.")
    return ClassFile(int(text))


FORMAT = Format(open=open_source, suffixes=(".cls",), one_sample=True, secondary=True)
