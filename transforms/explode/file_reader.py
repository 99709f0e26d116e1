"""Refers to the samples of a file or of a batch of files, and reads those of one as they are stored."""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.core.files import InputFile
from transforms.core.pickling import Stored
from transforms.explode.cast import Locate, as_numbers
from transforms.explode.layout import SampleLayout
from transforms.expressions.program import Read
from transforms.read.samples import FeatureSource, dtype_with_gaps
from transforms.sources.api import ArraySource, Slices
from transforms.sources.common.memory import as_one_sample
from transforms.sources.contiguous import Opener, reopen

FieldRequest = tuple[FeatureSource, str]  # A field, and the dtype to read it as.


class FileSamples(NamedTuple):
    """The samples of one file, or of one of its splits."""

    file: InputFile
    opener: Opener
    layout: SampleLayout


@dataclass(frozen=True)
class SampleBatch:
    """The samples of one file, or of several small ones with the same features, numbered through."""

    files: Stored[list[FileSamples]]
    numbers: np.ndarray  # Of the files within the run.
    sources: np.ndarray  # Their numbers among the commit's sources, which lack the bad files.
    bounds: np.ndarray  # Each file's first sample, and the end of the last.
    layout: SampleLayout  # For several files: the first one's, with a grid of one block over them all.
    path: str  # Of the first file.
    content: str  # A digest of all that the samples are made from.

    def file_indices(self, samples: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, samples, "right") - 1


class FileReader:
    """Reads samples of one file, from any number of threads. The file is opened only if need be."""

    def __init__(self, samples: FileSamples) -> None:
        self.file = samples.file
        self.grid = samples.layout.grid
        self._samples = samples
        self._opened: ArraySource | None = None
        self._whole: dict[FieldRequest, Column] = {}
        self._lock = threading.RLock()

    def close(self) -> None:
        self._whole.clear()
        if self._opened:
            self._opened.close()
            self._opened = None

    def read(self, requests: Sequence[FieldRequest], start: int, stop: int) -> dict[FieldRequest, Column]:
        """Read samples that lie within one block of the grid."""
        found = {}
        pending = []
        for request in requests:
            source, dtype = request
            if source.per_file:
                whole = self._read_whole(request)
                found[request] = whole if stop - start == 1 else whole.take(np.zeros(stop - start, np.intp))
            elif self.grid.tile and self._is_read_in_slabs(source, start, stop):
                read = functools.partial(self._read_array, source.field, dtype)
                found[request] = Column.of(self.grid.cut_in_slabs(read, start, stop))
            else:
                pending.append(request)
        slices = self.grid.slices(start, stop) if pending else ()
        while pending:  # One pass, unless a column is wanted in two types, or arrays differ in their axes.
            wanted = {request[0].field: request for request in pending}
            if self.grid.tile and any(source.axes[-1] >= len(slices) for source, _ in pending):
                name, request = wanted.popitem()
                wanted, shape = {name: request}, self._samples.layout.fields[name].shape
                own_slices = self.grid.slices_along(request[0].axes, shape, start, stop)
            else:
                own_slices = slices
            dtypes = {name: dtype for name, (_, dtype) in wanted.items()}
            for name, column in self._source.read(dtypes, own_slices).items():
                if self.grid.tile:
                    column = self._cut(wanted[name][0], column, own_slices, start, stop)
                if len(column) != stop - start:
                    raise SourceError(
                        f"'{name}' gave {len(column)} of the rows {start} to {stop}. Fetch it again."
                    )
                found[wanted[name]] = column
            pending = [request for request in pending if request not in found]
        return found

    def locate(self, sample: int) -> str:
        if self.grid.tile:
            return f"tile {sample}"
        split = self._samples.layout.selection.split
        return (
            self._source.locate(sample) + (f" of {split}" if split else "")
            if self.grid.counts
            else "its one sample"
        )

    @property
    def _source(self) -> ArraySource:
        with self._lock:
            self._opened = self._opened or reopen(self._samples.opener)
            return self._opened

    def _cut(self, source: FeatureSource, rows: Column, slices: Slices, start: int, stop: int) -> Column:
        """Cut tiles out of the rows of their slices."""
        if source.per_window:
            return rows.take(self.grid.corners(start, stop)[:, 0] - slices[0].start)
        field, present = self._samples.layout.fields[source.field], rows.presence
        shape = (*(part.stop - part.start for part in slices), *(n or 0 for n in field.shape[len(slices) :]))
        if field.optional:
            rows = rows.take(np.flatnonzero(present))
        # Text is cut by way of its elements' numbers, where 0 stands for empty text.
        values = np.arange(1, len(rows.values) + 1) if rows.is_text else rows.values
        if field.optional:
            cells = values if rows.is_text else _able_to_hold_gaps(values, source.field)
            gap = 0 if rows.is_text else "NaT" if cells.dtype.kind in "mM" else np.nan
            values = np.full(shape, gap, cells.dtype)
            values[present] = cells.reshape(len(rows), *shape[1:])
        leading = np.arange(len(source.axes))
        tiles = self.grid.cut(np.moveaxis(values.reshape(shape), source.axes, leading.tolist()), start, stop)
        column = Column.of(np.moveaxis(tiles, (leading + 1).tolist(), [axis + 1 for axis in source.axes]))
        if not rows.is_text:
            return column
        texts = pa.concat_arrays([pa.array([b""], pa.large_binary()), rows.values])
        return Column(texts.take(column.values), column.shapes)

    def _is_read_in_slabs(self, source: FeatureSource, start: int, stop: int) -> bool:
        """Tell whether to read in slabs: not where that inflates chunks again, or waits for a network."""
        layout = self._samples.layout
        field = layout.fields[source.field]
        is_plain = (
            source.axes[-1] < len(source.axes) and not field.optional and field.dtype not in TEXT_DTYPES
        )
        is_cheap = is_plain and not field.chunks and not storage.is_remote(self.file.path)
        return is_cheap and self.grid.is_one_large_row(start, stop, layout.sample_bytes)

    def _read_array(self, name: str, dtype: str, slices: Slices) -> np.ndarray:
        return self._source.read({name: dtype}, slices)[name].dense()

    def _read_whole(self, request: FieldRequest) -> Column:
        with self._lock:
            if request not in self._whole:
                name, dtype = request[0].field, request[1]
                self._whole[request] = as_one_sample(
                    self._source, name, self._samples.layout.fields[name], dtype
                )
            return self._whole[request]


def operand_request(layout: SampleLayout, name: str, dtype: str) -> FieldRequest:
    """Say what to read for an operand of an expression."""
    source = layout.selection.operands[name]
    field = layout.fields[source.field]
    return source, dtype if field.candidate_dtypes else field.dtype


def as_operands(
    requests: Mapping[Read, FieldRequest], found: Mapping[FieldRequest, Column], locate: Locate
) -> dict[Read, Column]:
    """Give each operand its column, with text parsed where the expression needs numbers."""
    columns = {read: found[request] for read, request in requests.items()}
    for (name, dtype), column in columns.items():
        if column.is_text and dtype not in TEXT_DTYPES:
            columns[name, dtype] = as_numbers(column, dtype, name, locate)
    return columns


def _able_to_hold_gaps(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind in "iu" and len(values) and max(-int(values.min()), int(values.max())) > 2**53:
        raise SourceError(
            f"'{name}' has missing cells, so its tiles are floats, which cannot hold its large integers. "
            "Fill the cells in."
        )
    return values.astype(dtype_with_gaps(values.dtype.name), copy=False)
