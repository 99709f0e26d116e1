"""Defines what a source format provides: named arrays, and boxes of them on request."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import Encoding, Shape
from shardwright.format.meaning import NO_MEANING, Meaning
from transforms.recipe.csv import CsvOptions

# Slices with start and stop, inside the array, for one or more leading axes. A 0-d array takes ().
Box = tuple[slice, ...]

# The name of an array that has none: an NPY file, or a pickle of one array.
UNNAMED = "data"

# What a column of text can be read as, the narrowest first.
PARSED_DTYPES = ("bool", "int64", "uint64", "float64", "string")

_USUAL_CSV = CsvOptions()


def common_shape(first: Shape, second: Shape) -> Shape:
    """Merge two shapes of one rank, with None where they differ."""
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Field:
    """Describes an array or a table column in a source file."""

    dtype: str  # As in Feature.
    shape: Shape  # Of the whole array. Axis 0 is always known; None is a dimension that differs by row.
    nbytes: int  # About what all of it takes in memory.
    candidate_dtypes: tuple[str, ...] = ()  # Of parsed text: each of PARSED_DTYPES that holds it exactly.
    optional: bool = False  # Some rows have no value.
    variable_shape: bool = False  # Its rows are separate arrays, so other files may have other lengths.
    chunks: tuple[int, ...] = ()  # Reads that are aligned to these lengths on the leading axes cost least.
    hidden: bool = False  # Taken only when the recipe names it: attributes, coordinates, an unnamed index.
    meaning: Meaning = NO_MEANING
    warning: str | None = None  # Shown if it is used. Only for values that are right.
    # It has several plausible readings, with the recipe line for each. An error if it is used.
    ambiguity: str | None = None
    problem: str | None = None  # Why it cannot be read, and what to do. An error only if it is used.
    encoding: Encoding | None = None  # How a record held it. It is kept, unless the recipe says otherwise.
    settled_by: str | None = None  # The key of its feature, `dtype` or `shape`, that answers both.
    is_auxiliary: bool = False  # It only describes other arrays, as cell bounds do.
    is_blank: bool = False  # A column that has rows, and a value in none.


class Place(NamedTuple):
    """Says where an array of numbers lies in its file, in C order and native byte order."""

    offset: int
    nbytes: int
    dtype: np.dtype
    shape: tuple[int, ...]


class Constant(NamedTuple):
    dtype: str
    value: str | float | None


class PlainFile(NamedTuple):
    """Locates plain fields: those that can be read with no code of the file's format."""

    path: str
    size: int  # Needed only by a field that is the whole file.
    places: Mapping[str, Place | None]  # None: the field is the whole file, as one value of bytes.
    constants: Mapping[str, Constant]


@dataclass(frozen=True)
class ReadOptions:
    csv: CsvOptions = _USUAL_CSV
    trusted: bool = False  # Pickles may run any code.
    allowed_folders: tuple[str, ...] = ()  # Where links and paths in a source may lead.
    earlier_guesses: Mapping[str, Any] = field(default_factory=dict)  # The dataset's, on an append.
    # A path that is this file's alone, for a decoded copy. Every worker sees it until the run ends.
    scratch: str | None = None
    cores: int = 1  # For `map_in_order`.
    group: str | None = None  # The HDF5 group that stands for the whole file.
    pixels: bool = False  # An image gives its array, not the bytes of its file.
    decode: bool | None = None  # As `source.decode`.
    unwritten_zeros: bool = False  # What an HDF5 file's writer never wrote is meant to be zeros.
    is_label: bool = False  # The file's one array is the label, or the label is made from it.
    key_names: tuple[str, ...] = ()  # The fields whose values are classes, or the keys of groups.
    is_annotation: bool = False  # It is a partner in a sample of whole files, such as an image's caption.
    by_rows: bool = False  # Each row is going to be a sample.
    label_names: tuple[str, ...] = ()  # The fields of the label and the target. "" is the only array.
    wanted_names: tuple[str, ...] = ()  # The field names that the recipe asks for.


class Source(ABC):
    """Reads an open source file. Bad data raises a SourceError with the place, the cause and the fix."""

    fields: Mapping[str, Field]  # In the file's order.
    guesses: Mapping[str, Any] = MappingProxyType({})  # Settings found from the content, by recipe key.
    counters: Mapping[str, int] = MappingProxyType({})  # Summed over all files, and reported.
    one_sample: bool = False  # With `explode` left out, the whole file is one sample.
    image_size: tuple[int, int] | None = None  # Height and width of an image's pixels as stored.
    orientation: int = 1  # An image's EXIF orientation.
    is_blank: bool = False  # It rightly has neither samples nor fields, as a shard without records.
    # A source that is made from others passes on their warnings, and the files that they link to.
    warnings: Sequence[str] = ()
    notices: Sequence[str] = ()  # Shown like warnings, but no sign of a problem with the data.
    linked: Sequence[str] = ()
    matrices: Mapping[str, Any] = MappingProxyType({})  # The fields that it holds in memory as SparseRows.

    @abstractmethod
    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        """Read the same box of each named field, as one sample for each row; one sample in all for ().

        A field with `candidate_dtypes` is parsed as the given one of PARSED_DTYPES, candidate or not,
        or the cell that cannot be is reported. Any other field comes in its own dtype.
        Callers do not change what they get, and may call from several threads if there is an `opener`.
        """

    @abstractmethod
    def opener(self) -> Callable[[], "Source"] | None:
        """Return a small, picklable way to open the file again cheaply in any worker.

        None if the file cannot be read in part. The job then reads each field that it needs once, in row
        order, and spills it to staging.
        """

    def plain(self, names: list[str]) -> PlainFile | None:
        """Locate these fields, if all are plain. Many small files are then read in one loop."""
        return None

    def twin_test(self, data: bytes) -> Callable[[bytes], bool] | None:
        """Make a test for files that, but for their values, open just as this one of `data` has."""
        return None

    def verify(self, names: list[str]) -> None:  # noqa: B027 - most formats check as they read
        """Compare any checksum that covers a whole field, which a worker that reads a part of it cannot."""

    def linked_files(self, names: list[str]) -> list[str]:
        """List other files that hold data of these fields. They are watched for changes too."""
        return list(self.linked)

    def warnings_about(self, names: list[str]) -> list[str]:
        own = [f"'{name}': {self.fields[name].warning}" for name in names if self.fields[name].warning]
        return [*self.warnings, *own]

    def locate(self, row: int) -> str:
        """Return a row's place in the file, as its user would look for it."""
        return f"row {row}"

    def close(self) -> None:  # noqa: B027 - most sources hold nothing open
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
