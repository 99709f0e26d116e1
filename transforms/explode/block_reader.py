"""Reading a range's samples, a block at a time."""

import bisect
import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwright.example.columns import Column, offsets_of
from shardwright.example.schema import TEXT_DTYPES, Feature
from shardwright.format.weights import inside_extent
from shardwright.io import storage
from transforms.core.files import InputFile
from transforms.explode.cast import Locate, conform
from transforms.explode.feature_type import EXTENT_KEY
from transforms.explode.file_reader import FileReader, Request
from transforms.explode.ranges import SampleRange
from transforms.read.features import FeatureSource
from transforms.sources.base import PARSED_DTYPES, Field


@dataclass(frozen=True)
class Block:
    """Consecutive samples of a range, in memory."""

    columns: dict[str, Column]
    keys: Column | None  # What decides each sample's split, if a column does.
    padding: np.ndarray | None  # Marks the label's elements that lie past the edge of the array.
    locate: Locate
    files: list[InputFile]  # Those that the samples come from,
    file_bounds: np.ndarray  # and where each begins in the block, with the end of the last.
    positions: np.ndarray  # Of each sample within its file.

    def for_each_sample(self, values: Sequence[int] | np.ndarray) -> np.ndarray:
        """Repeat a value of each file for all its samples."""
        return np.repeat(values, np.diff(self.file_bounds))


class BlockReader:
    """Reads blocks of one range, from any number of threads."""

    def __init__(self, samples: SampleRange) -> None:
        self._samples = samples
        self._selection = samples.layout.selection
        self._readers = [FileReader(each) for each in samples.batch.files.load()]
        self.first_file = self._readers[0].file
        self._bounds: list[int] = samples.batch.bounds.tolist()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for reader in self._readers:
            reader.close()

    def read(self, start: int, stop: int, names: Collection[str] | None = None) -> Block:
        """Read samples within one block of the grid: all features, or the named ones and the split's key."""
        schema, key = self._samples.schema, self._selection.key
        features = [f for f in schema.features if names is None or f.name in names or f.name == key]
        requests = {f.name: self._request(self._selection.features[f.name], f) for f in features}
        key_request = [self._request(key, None)] if isinstance(key, FeatureSource) else []
        parts = self.parts(start, stop)
        found = self._fetch(list(dict.fromkeys([*requests.values(), *key_request])), parts)
        bounds = offsets_of(np.array([last - first for _, first, last in parts]))
        positions = np.arange(stop - start) + np.repeat(
            [first for _, first, _ in parts] - bounds[:-1], np.diff(bounds)
        )

        def locate(sample: int) -> str:
            return parts[int(bounds.searchsorted(sample, "right")) - 1][0].locate(int(positions[sample]))

        columns = {f.name: conform(found[requests[f.name]], f, locate) for f in features}
        keys = found[key_request[0]] if key_request else columns[key] if isinstance(key, str) else None
        label, tile, padding = schema.label, parts[0][0].grid.tile, None
        if (
            label
            and tile
            and label.feature in columns
            and not self._selection.features[label.feature].per_file
        ):
            extents = np.concatenate([reader.grid.extents(first, last) for reader, first, last in parts])
            if names is None and label.extent_key:
                columns[EXTENT_KEY] = Column.of(extents)
            if (extents < tile).any():
                padding = ~np.stack([inside_extent(tile, extent) for extent in extents.tolist()])
        return Block(
            columns, keys, padding, locate, [reader.file for reader, _, _ in parts], bounds, positions
        )

    def parts(self, start: int, stop: int) -> list[tuple[FileReader, int, int]]:
        """Divide samples of the batch by file, and number them within it."""
        bounds = self._bounds
        return [
            (
                self._readers[index],
                max(start, bounds[index]) - bounds[index],
                min(stop, bounds[index + 1]) - bounds[index],
            )
            for index in range(bisect.bisect_right(bounds, start) - 1, bisect.bisect_left(bounds, stop))
        ]

    def _request(self, source: FeatureSource, feature: Feature | None) -> Request:
        return source, _read_as(
            self._samples.layout.fields[source.field], feature.dtype if feature else "string"
        )

    def _fetch(
        self, requests: list[Request], parts: list[tuple[FileReader, int, int]]
    ) -> dict[Request, Column]:
        if not requests or len(self._readers) == 1:
            reader, start, stop = parts[0]
            return reader.read(requests, start, stop)

        def read(part: tuple[FileReader, int, int]) -> dict[Request, Column]:
            with contextlib.closing(part[0]) as reader:
                return reader.read(requests, *part[1:])

        read_parts = storage.map_requests(self._samples.batch.path, read, parts)
        return {request: Column.concatenate([each[request] for each in read_parts]) for request in requests}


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
