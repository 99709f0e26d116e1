"""Reading a range's samples, a block at a time."""

import functools
import math
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES, Feature
from shardwright.format.weights import inside_extent
from shardwright.io import storage
from transforms.explode.cast import Locate, conform
from transforms.explode.feature_type import EXTENT_KEY
from transforms.explode.ranges import SampleRange
from transforms.read.features import FeatureSource
from transforms.sources.base import PARSED_DTYPES, Box, Field, Source
from transforms.sources.common.whole import as_one_sample


@dataclass(frozen=True)
class Block:
    """Consecutive samples of a range, in memory."""

    start: int
    stop: int
    columns: dict[str, Column]
    keys: Column | None  # What decides each sample's split, if a column does.
    padding: np.ndarray | None  # Marks the label's elements that lie past the edge of the array.
    locate: Locate


class BlockReader:
    """Reads blocks of one range, from any number of threads. The file is opened only if need be."""

    def __init__(self, samples: SampleRange) -> None:
        self._samples = samples
        self._grid = samples.layout.grid
        self._selection = samples.layout.selection
        self._opened: Source | None = None
        self._opening = threading.Lock()
        self._whole = functools.cache(self._read_whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._whole.cache_clear()
        if self._opened:
            self._opened.close()
            self._opened = None

    def read(self, start: int, stop: int, names: Collection[str] | None = None) -> Block:
        """Read samples within one block of the grid: all features, or the named ones and the split's key."""
        schema, key = self._samples.schema, self._selection.key
        features = [f for f in schema.features if names is None or f.name in names or f.name == key]
        requests = {f.name: self._request(self._selection.features[f.name], f) for f in features}
        key_request = [self._request(key, None)] if isinstance(key, FeatureSource) else []
        found = self._fetch([*requests.values(), *key_request], start, stop)

        def locate(sample: int) -> str:
            return self._locate(start + sample)

        columns = {f.name: conform(found[requests[f.name]], f, locate) for f in features}
        if names is None and schema.label and schema.label.extent_key:
            columns[EXTENT_KEY] = Column.of(self._grid.extents(start, stop))
        keys = found[key_request[0]] if key_request else columns[key] if isinstance(key, str) else None
        padding = self._padding(start, stop) if schema.label and schema.label.feature in columns else None
        return Block(start, stop, columns, keys, padding, locate)

    @property
    def _source(self) -> Source:
        with self._opening:
            self._opened = self._opened or self._samples.open()
            return self._opened

    def _request(self, source: FeatureSource, feature: Feature | None) -> tuple[FeatureSource, str]:
        return source, _read_as(
            self._samples.layout.fields[source.field], feature.dtype if feature else "string"
        )

    def _fetch(
        self, requests: list[tuple[FeatureSource, str]], start: int, stop: int
    ) -> dict[tuple[FeatureSource, str], Column]:
        found = {}
        pending = []
        for source, dtype in dict.fromkeys(requests):
            if source.per_file:
                found[source, dtype] = self._whole(source.field, dtype).take(np.zeros(stop - start, np.intp))
            elif self._is_read_in_slabs(source.field, start, stop):
                read = functools.partial(self._read_box, source.field, dtype)
                found[source, dtype] = Column.of(self._grid.cut_in_slabs(read, start, stop))
            else:
                pending.append((source, dtype))
        while pending:  # One pass, unless a column is wanted in two types.
            dtypes = {source.field: dtype for source, dtype in pending}
            for name, column in self._source.read(dtypes, self._grid.box(start, stop)).items():
                if self._grid.tile:
                    column = Column.of(self._grid.cut(column.dense(), start, stop))
                if len(column) != stop - start:
                    raise SourceError(
                        f"'{name}' gave {len(column)} of the rows {start} to {stop}. Fetch it again."
                    )
                found[FeatureSource(name, False), dtypes[name]] = column
            pending = [request for request in pending if request not in found]
        return found

    def _is_read_in_slabs(self, name: str, start: int, stop: int) -> bool:
        """Tell whether to read in slabs: not where that inflates chunks again, or waits for a network."""
        layout = self._samples.layout
        is_cheap = not layout.fields[name].chunks and not storage.is_remote(self._samples.file.path)
        return (
            is_cheap
            and bool(self._grid.tile)
            and self._grid.is_one_large_row(start, stop, layout.sample_bytes)
        )

    def _read_box(self, name: str, dtype: str, box: Box) -> np.ndarray:
        return self._source.read({name: dtype}, box)[name].dense()

    def _read_whole(self, name: str, dtype: str) -> Column:
        return as_one_sample(self._source, name, self._samples.layout.fields[name], dtype)

    def _padding(self, start: int, stop: int) -> np.ndarray | None:
        tile = self._grid.tile
        if tile is None or self._selection.features[self._selection.label or ""].per_file:
            return None
        extents = self._grid.extents(start, stop)
        if (extents.prod(axis=1) == math.prod(tile)).all():
            return None
        return ~np.stack([inside_extent(tile, extent) for extent in extents.tolist()])

    def _locate(self, sample: int) -> str:
        if self._grid.tile:
            return f"tile {sample}"
        within = f" of {self._selection.split}" if self._selection.split else ""
        return self._source.locate(sample) + within if self._grid.counts else "its one sample"


def _read_as(field: Field, target: str) -> str:
    """Choose the type to parse a column of text as, on the way to `target`. Other fields have one."""
    if not field.candidate_dtypes:
        return field.dtype
    if target in TEXT_DTYPES:
        return "string"
    if field.candidate_dtypes[0] == "bool":
        return "bool"
    if target in PARSED_DTYPES and (target != "bool" or "int64" not in field.candidate_dtypes):
        return target
    return "float64" if target.startswith(("float", "complex")) else "int64"
