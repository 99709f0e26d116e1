"""Reading the samples of one file, as they are stored."""

import functools
import threading
from collections.abc import Sequence

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from transforms.explode.batch import FileSamples
from transforms.read.features import FeatureSource
from transforms.sources.base import Box, Source
from transforms.sources.common.whole import as_one_sample

Request = tuple[FeatureSource, str]  # A field, and the dtype to read it as.


class FileReader:
    """Reads samples of one file, from any number of threads. The file is opened only if need be."""

    def __init__(self, samples: FileSamples) -> None:
        self.file = samples.file
        self.grid = samples.layout.grid
        self._samples = samples
        self._opened: Source | None = None
        self._whole: dict[Request, Column] = {}
        self._lock = threading.RLock()

    def close(self) -> None:
        self._whole.clear()
        if self._opened:
            self._opened.close()
            self._opened = None

    def read(self, requests: Sequence[Request], start: int, stop: int) -> dict[Request, Column]:
        """Read samples that lie within one block of the grid."""
        found = {}
        pending = []
        for request in requests:
            source, dtype = request
            if source.per_file:
                whole = self._read_whole(request)
                found[request] = whole if stop - start == 1 else whole.take(np.zeros(stop - start, np.intp))
            elif self.grid.tile and self._is_read_in_slabs(source.field, start, stop):
                read = functools.partial(self._read_box, source.field, dtype)
                found[request] = Column.of(self.grid.cut_in_slabs(read, start, stop))
            else:
                pending.append(request)
        while pending:  # One pass, unless a column is wanted in two types.
            wanted = {request[0].field: request for request in pending}
            dtypes = {name: dtype for name, (_, dtype) in wanted.items()}
            for name, column in self._source.read(dtypes, self.grid.box(start, stop)).items():
                if self.grid.tile:
                    column = Column.of(self.grid.cut(column.dense(), start, stop))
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
    def _source(self) -> Source:
        with self._lock:
            self._opened = self._opened or self._samples.open()
            return self._opened

    def _is_read_in_slabs(self, name: str, start: int, stop: int) -> bool:
        """Tell whether to read in slabs: not where that inflates chunks again, or waits for a network."""
        layout = self._samples.layout
        is_cheap = not layout.fields[name].chunks and not storage.is_remote(self.file.path)
        return is_cheap and self.grid.is_one_large_row(start, stop, layout.sample_bytes)

    def _read_box(self, name: str, dtype: str, box: Box) -> np.ndarray:
        return self._source.read({name: dtype}, box)[name].dense()

    def _read_whole(self, request: Request) -> Column:
        with self._lock:
            if request not in self._whole:
                name, dtype = request[0].field, request[1]
                self._whole[request] = as_one_sample(
                    self._source, name, self._samples.layout.fields[name], dtype
                )
            return self._whole[request]
