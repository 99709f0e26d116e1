"""The interface between the job and a file format. docs/plugins.md explains how to add a format.

A `Format` says which files are its own, and opens one as either kind of source:

- an `ArraySource`, whose arrays can be read in part, by any worker;
- a `StreamSource`, which can only be read from start to end. The job copies it into its cache.
"""

import contextlib
import errno
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import Encoding, Shape
from shardwright.format.meaning import NO_MEANING, Meaning
from transforms import limits
from transforms.recipe.csv import CsvOptions

__all__ = ["ArraySource", "Column", "Field", "Format", "ReadOptions", "Slices", "SourceError", "StreamSource"]

# A slice with start and stop, inside the array, for each of one or more leading axes. A 0-d array takes ().
Slices = tuple[slice, ...]

# The name of an array that has none: an NPY file, or a pickle of one array.
UNNAMED = "data"
# The name of the one field of a picture, which holds its pixels or the bytes of its file.
PICTURE = "image"

# What a column of text can be read as, the narrowest first.
PARSED_DTYPES = ("bool", "int64", "uint64", "float64", "string")

# Copies the named fields of a source into the job's cache, and returns the copy.
CopyToCache = Callable[["ArraySource", list[str]], "ArraySource"]

_Frozen = TypeVar("_Frozen")
_USUAL_CSV = CsvOptions()


@dataclass(frozen=True)
class Field:
    """Describes an array or a table column in a source file."""

    dtype: str  # NumPy's name for it, or "string" or "bytes".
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
    other_dtypes: tuple[str, ...] = ()  # They hold it too, where the file states no type: 1 may be a float.
    prefers_float32: bool = False  # Parsed floats cost less if "float32" is asked for; see `read`.


@dataclass(frozen=True)
class ReadOptions:
    """What the recipe and the run tell a format about the file that it opens."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # Those of `Format.options` that are set.
    group: str | None = None  # What follows `#/` in the path: the part that stands for the whole file.
    wanted_names: tuple[str, ...] = ()  # The field names that the recipe asks for.
    key_names: tuple[str, ...] = ()  # The fields whose values are classes, or the keys of groups.
    label_names: tuple[str, ...] = ()  # The fields of the label and the target. "" is the only array.
    by_rows: bool = False  # Each row is going to be a sample.
    is_label: bool = False  # The file's one array is the label, or the label is made from it.
    is_annotation: bool = False  # It is a partner in a sample of whole files, such as an image's caption.
    pixels: bool = False  # An image gives its array, not the bytes of its file.
    csv: CsvOptions = _USUAL_CSV
    float32: bool = False  # Floats are going to be rounded to that, with no sums or cuts before.
    decode: bool | None = None  # As `source.decode`.
    unwritten_zeros: bool = False  # What the file's writer never wrote is meant to be zeros.
    trusted: bool = False  # Pickles may run any code.
    allowed_folders: tuple[str, ...] = ()  # Where links and paths in a source may lead.
    earlier_guesses: Mapping[str, Any] = field(default_factory=dict)  # The dataset's, on an append.
    # A path that is this file's alone, for a decoded copy. Every worker sees it until the run ends.
    scratch: str | None = None
    cores: int = 1  # How many threads it may use.


def changed(frozen: _Frozen, **changes: Any) -> _Frozen:
    """Do as `dataclasses.replace` does, at a tenth of its cost. This runs several times for each file."""
    copy = object.__new__(type(frozen))
    vars(copy).update(vars(frozen), **changes)
    return copy


class ContiguousArray(NamedTuple):
    """Locates an array of numbers that lies uncompressed in a file, in C order and native byte order."""

    offset: int
    nbytes: int
    dtype: np.dtype
    shape: tuple[int, ...]


class Constant(NamedTuple):
    """A field of one value, such as a part of the file's path."""

    dtype: str
    value: str | bytes | float | None


class ContiguousFields(NamedTuple):
    """Locates fields that can be read with no code of their format, and so from many files in one loop."""

    path: str
    size: int  # Of the file. Needed only by a field that is the whole file.
    arrays: Mapping[str, ContiguousArray | None]  # None: the field is the whole file, as one value of bytes.
    constants: Mapping[str, Constant]
    held: Mapping[str, bytes] | None = None  # Set by the job: the bytes of tiny arrays, which spare a read.


class Checksummed(NamedTuple):
    """Bytes of a source's own file whose CRC-32 it knows. `confirm` is called if they have it."""

    start: int
    stop: int
    crc32: int
    confirm: Callable[[], None]


class _Source:
    """What both kinds of source may tell about their file. All of it is optional."""

    one_sample: bool | None = None  # In place of `Format.one_sample`, if that differs from file to file.
    is_blank: bool = False  # It rightly has neither samples nor fields, as a shard without records.
    guesses: Mapping[str, Any] = MappingProxyType({})  # Settings found from the content, by recipe key.
    counters: Mapping[str, int] = MappingProxyType({})  # Summed over all files, and reported.
    warnings: Sequence[str] = ()
    notices: Sequence[str] = ()  # Shown like warnings, but no sign of a problem with the data.
    linked: Sequence[str] = ()  # Other files that it was made from. They are watched for changes too.

    def close(self) -> None:
        """Release whatever is held open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class ArraySource(_Source, ABC):
    """An open file whose arrays can be read in part. A subclass sets `fields`, and defines `read`.

    Bad data raises a SourceError with the place, the cause and the fix. The job adds the file's path.
    """

    fields: Mapping[str, Field]  # In the file's order.
    image_size: tuple[int, int] | None = None  # Height and width of an image's pixels as stored.
    orientation: int = 1  # An image's EXIF orientation.
    matrices: Mapping[str, Any] = MappingProxyType({})  # The fields that it holds in memory as SparseRows.
    digest: str | None = None  # Of its values, if they are in the cache.
    open_again: Callable[[], "ArraySource"] | None = None  # Set by the registry: `Format.open` once more.

    @abstractmethod
    def read(self, dtypes: Mapping[str, str], slices: Slices, /) -> dict[str, Column]:
        """Return `array[slices]` of some fields, with one sample for each row; one sample in all for ().

        Callers do not change what they get, and may call from several threads.

        Args:
            dtypes: The names of the fields, each with its own dtype. Only a field with `candidate_dtypes`
                may be asked for as another of PARSED_DTYPES; a cell that cannot be read so is reported.
                One that `prefers_float32` may be asked for as that, and then gives float32 or float64.
            slices: The same for each field.
        """

    def opener(self) -> Callable[[], "ArraySource"] | None:
        """Return a small, picklable function with which any worker opens the file again.

        The default calls `Format.open`. Override it to skip work that is done, such as a scan. Return None
        if the whole file had to be decoded: the job then copies the fields that it uses into its cache.
        """
        return self.open_again

    def with_cache(self, names: list[str], copy: CopyToCache) -> "ArraySource":
        """Return a source of these fields that has an opener. Only one made of others overrides this."""
        return self if self.opener() else copy(self, names)

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        """Locate these fields, if all lie uncompressed in the file. It is then not opened again."""
        return None

    def verify(self, names: list[str]) -> None:
        """Compare any checksum that covers a whole field, which a worker that reads a part of it cannot."""

    def checksummed(self, names: list[str]) -> list[Checksummed]:
        """List what `verify` would read. The job can check it in a read of its own, before `verify`."""
        return []

    def linked_files(self, names: list[str]) -> list[str]:
        """List other files that hold data of these fields. They are watched for changes too."""
        return list(self.linked)

    def warnings_about(self, names: list[str]) -> list[str]:
        """List the warnings about the file, and about these fields."""
        own = [f"'{name}': {self.fields[name].warning}" for name in names if self.fields[name].warning]
        return [*self.warnings, *own]

    def locate(self, row: int) -> str:
        """Return a row's place in the file, as its user would look for it."""
        return f"row {row}"


class StreamSource(_Source, ABC):
    """An open file that can only be read from start to end. The job reads it once, into its cache."""

    @abstractmethod
    def batches(self) -> Iterator[Mapping[str, Any] | ArraySource]:
        """Yield the rows in order, a few MiB at a time, as equally long columns by name.

        A column is a NumPy array, a `Column`, or a list with None for a missing value. A batch may lack a
        column or add one, and may have floats where another has integers.
        """


@dataclass(frozen=True)
class Format:
    """All that the job knows of a file format. An entry point of `shardwright.formats` names one.

    Every run imports the module that holds it, so that module imports its library only in `open`.

    Example:
        FORMAT = Format(open=lambda path, options: {"image": read_pgm(path)}, suffixes=(".pgm",))
    """

    # Opens a path or URL, through `shardwright.io.storage`. It returns a source, or a dict of whole arrays.
    # "module:function" is imported when a file first needs it.
    open: Callable[[str, ReadOptions], ArraySource | StreamSource | Mapping[str, Any]] | str
    suffixes: tuple[str, ...] = ()  # In lower case, with the dot, and without .gz, .bz2 or .xz.
    name_pattern: str | None = None  # A regular expression that finds other names, such as those of shards.
    signatures: tuple[bytes, ...] = ()  # They count before the name. The longest that matches wins.
    offsets: tuple[int, ...] = (0,)  # Where in the first 4 KiB of a file a signature may stand.
    # Gets the path and the first 4 KiB of a file that no signature matches, and whose name does not decide.
    recognises: Callable[[str, bytes], bool] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # Its `source.format_options`, with their types.

    one_sample: bool = False  # With `explode` left out, a file is one sample. Else each row is.
    secondary: bool = False  # A folder or `*` takes it only where it holds no file of a primary format.
    is_table: bool = False  # Its fields are always the columns of one table.
    sorts_fields: bool = False  # It lists fields by the alphabet, not as their writer ordered them.
    appendable: bool = False  # A file can grow at its end, while its earlier bytes stay.
    may_be_empty: bool = False  # A file of no bytes is sound.
    holds_gil: bool = False  # Reading it is mostly Python code, so large files get processes, not threads.
    has_conventions: bool = False  # Its arrays may be the parts of sparse matrices, or of AnnData.
    has_personal_data: bool = False  # Its header may name a person, so `load: bytes` does not store it.

    # A folder can be one source, whose members are all files below it. `open` then gets the folder.
    markers: tuple[str, ...] = ()  # File names that make their folder one source, such as "zarr.json".
    is_series: Callable[[Sequence[str]], bool] | None = None  # Are these files of one folder one source?
    # Gets a listed folder and its files of this format. Returns those that a table's log never committed.
    find_uncommitted: Callable[[str, Sequence[str]], set[str]] | None = None

    # A part of a file can be one source, as in `demos.h5#/data/demo_0`. `open` gets it as `options.group`.
    # Lists the parts that lie so many names below the root, for `source.groups`.
    list_groups: Callable[[str, int, ReadOptions], list[str]] | None = None
    # Hashes one part, so that it stays unchanged when others are added. Else it changes with its file.
    hash_group: Callable[[str, str], str] | None = None


def common_shape(first: Shape, second: Shape) -> Shape:
    """Merge two shapes of one rank, with None where they differ."""
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def check_claimed_size(nbytes: int, file_size: int) -> None:
    """Refuse, before anything is decoded, a file that claims to hold far more than its size suggests."""
    if nbytes > (most := limits.most_expanded(file_size)):
        raise SourceError(
            f"it claims to hold {nbytes:,} bytes, and the limit for a file of its size is {most:,}. "
            "If it is not damaged, save it uncompressed or in several files."
        )


def import_extra(module: str, extra: str) -> Any:
    """Import an optional library. Its absence fails the run, since no file is at fault."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ShardwrightError(
            f"the format {extra} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install it with `pip install ".[{extra}]"`.'
        ) from error


@contextlib.contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Report whatever a library raises about a file's content. Each has many types of error for damage."""
    try:
        yield
    except (ShardwrightError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # The storage failed, not the file.
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise SourceError(f"it is not a sound {kind} ({cause}). Fetch it again, or remove it.") from error
