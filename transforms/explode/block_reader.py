"""Reading a range's samples, a block at a time."""

import bisect
import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardwright.example.columns import Column, offsets_of
from shardwright.example.schema import TEXT_DTYPES, Feature
from shardwright.io import storage
from transforms.core.files import InputFile
from transforms.explode.cast import Locate, as_numbers, conform
from transforms.explode.feature_type import EXTENT_KEY
from transforms.explode.file_reader import FieldRequest, FileReader, as_operands, operand_request
from transforms.explode.padding import TileAxes
from transforms.explode.programs import evaluate_unpadded, operands_of
from transforms.explode.ranges import SampleRange
from transforms.read.samples import FeatureSource
from transforms.sources.api import PARSED_DTYPES, ContiguousFields, Field
from transforms.sources.common.memory import absent_rows
from transforms.sources.contiguous import read_together

FileSpan = tuple[int, int, int]  # A file's place in its batch, and the start and stop of samples within it.


@dataclass(frozen=True)
class Block:
    """Those among consecutive samples of a range that `where` keeps, in memory."""

    columns: dict[str, Column]
    keys: Column | None  # What decides each sample's split, if a column does.
    padding: np.ndarray | None  # Marks the label's elements that lie past the edge of the array.
    locate: Locate
    files: list[InputFile]  # Those that the samples come from,
    sources: np.ndarray  # their numbers among the commit's sources,
    file_bounds: np.ndarray  # and where each begins in the block, with the end of the last.
    positions: np.ndarray  # Of each sample within its file.
    kept: np.ndarray  # Of each sample among all that were read.
    bounds_read: np.ndarray  # As `file_bounds`, among all that were read.
    extents: np.ndarray | None = None  # Where tiles are padded: each one's lengths without that.
    tiled: Mapping[str, TileAxes] | None = None

    def padding_of(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """Mark the padding on the leading axes of a feature in some samples, if they have any."""
        if self.extents is None or not self.tiled or name not in self.tiled:
            return None
        return self.tiled[name].padding(self.extents[rows])

    def for_each_sample(self, values: Sequence[int] | np.ndarray) -> np.ndarray:
        """Repeat a value of each file for all its samples."""
        return _repeat(np.asarray(values), self.file_bounds)


class BlockReader:
    """Reads blocks of one range, from any number of threads."""

    def __init__(self, samples: SampleRange) -> None:
        self._samples = samples
        self._selection = samples.layout.selection
        self._files = samples.batch.files.load()
        self._readers: dict[int, FileReader] = {}
        self._bounds: list[int] = samples.batch.bounds.tolist()
        self._tile = self._files[0].layout.grid.tile
        self._has_nodata = any(feature.missing for feature in samples.schema.features) or any(
            each.layout.nodata.own for each in self._files
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for reader in self._readers.values():
            reader.close()

    def read(self, start: int, stop: int, names: Collection[str] | None = None) -> Block:
        """Read samples within one block of the grid: all features, or the named ones and the split's key.

        Names are given in order to count. A named feature that is a whole file may then have only its size.
        """
        schema, selection, key = self._samples.schema, self._selection, self._selection.key
        features = [f for f in schema.features if names is None or f.name in names or f.name == key]
        requests = {
            f.name: self._request(selection.features[f.name], f)
            for f in features
            if f.name in selection.features
        }
        key_request = [self._request(key, None)] if isinstance(key, FeatureSource) else []
        wanted = {*(f.name for f in features), *([key] if isinstance(key, str) else [])}
        read, sized = [*requests.values(), *key_request], self._sized_fields() if names else ()
        block, found, derived = self._read_kept(read, sized, wanted, start, stop)
        if not len(block.kept):
            return block
        columns = {}
        for f in features:
            if f.name not in requests and f.name not in derived:
                columns[f.name] = absent_samples(f, len(block.kept))
                continue
            column = found[requests[f.name]] if f.name in requests else derived[f.name]
            if column.is_text and not f.is_text:
                column = as_numbers(column, _parsed_as(f.dtype), f.name, block.locate)
            columns[f.name] = conform(column, f, block.locate)
        keys = found[key_request[0]] if key_request else None
        block = replace(
            block, columns=columns, keys=(derived | columns)[key] if isinstance(key, str) else keys
        )
        is_tiled = self._samples.layout.tiled
        return self._with_padding(block, start, stop, stored=names is None) if is_tiled else block

    def _sized_fields(self) -> set[str]:
        """Name the fields that are only stored, as bytes. To count records takes no more than their sizes."""
        selection, dtypes = self._selection, {f.name: f.dtype for f in self._samples.schema.features}
        stored = [
            source.field
            for name, source in selection.features.items()
            if dtypes.get(name) == "bytes" and name not in (selection.label, selection.key)
        ]
        uses = Counter(selection.field_names if stored else ())
        return {name for name in stored if uses[name] == 1}

    def _read_kept(
        self,
        requests: list[FieldRequest],
        sized: Container[str],
        wanted: Collection[str],
        start: int,
        stop: int,
    ) -> tuple[Block, dict[FieldRequest, Column], dict[str, Column]]:
        """Read, drop what `where` drops, and compute the wanted results. The block has no columns yet."""
        parts, derivation = self.parts(start, stop), self._selection.derivation
        bounds = offsets_of(np.array([last - first for _, first, last in parts]))
        kept = np.arange(stop - start)
        positions = kept + _repeat([first for _, first, _ in parts] - bounds[:-1], bounds)

        def locate(sample: int) -> str:
            index, _, _ = parts[int(bounds.searchsorted(sample, "right")) - 1]
            return self._reader(index).locate(int(positions[sample]))

        reads = derivation.program.reads(wanted) if derivation else []
        operands = {read: operand_request(self._samples.layout, *read) for read in reads}
        found = self._fetch(list(dict.fromkeys([*requests, *operands.values()])), sized, parts)
        derived: dict[str, Column] = {}
        if derivation:
            columns = as_operands(operands, found, locate)
            for (index, _, _), span in zip(parts, itertools.pairwise(bounds), strict=True):
                if (nodata := self._files[index].layout.nodata).in_condition:
                    by_field = {source.field: column for (source, _), column in found.items()}
                    nodata.check_condition(by_field, np.arange(*span), locate)
            extents = self._extents(parts) if self._tile else None
            if extents is not None and (extents < self._tile).any():
                kept, derived = evaluate_unpadded(derivation, columns, extents, locate, wanted)
            else:
                kept, derived = derivation.program.evaluate(columns, stop - start, locate, wanted)
        if self._has_nodata:
            self._check_nodata(found, wanted, parts, np.split(kept, kept.searchsorted(bounds[1:-1])), locate)
        if 0 < len(kept) < stop - start:
            found = {request: found[request].pick(kept) for request in requests}
        files = [self._files[index].file for index, _, _ in parts]
        block = Block(
            {},
            None,
            None,
            lambda row: locate(int(kept[row])),
            files,
            self._samples.batch.sources[parts[0][0] : parts[-1][0] + 1],
            kept.searchsorted(bounds),
            positions[kept],
            kept,
            bounds,
        )
        return block, found, derived

    def _check_nodata(
        self,
        found: Mapping[FieldRequest, Column],
        wanted: Collection[str],
        parts: list[FileSpan],
        kept: list[np.ndarray],
        locate: Locate,
    ) -> None:
        """Check the `kept` samples of each file whose missing values are not those of the schema."""
        selection, columns = self._selection, {source.field: column for (source, _), column in found.items()}
        for feature in self._samples.schema.features:
            if feature.name not in wanted or feature.name in selection.absent:
                continue
            if source := selection.features.get(feature.name):
                sources = [source.field]
            else:
                assert selection.derivation is not None
                reads = operands_of(selection.derivation.program, feature.name)
                sources = [selection.operands[name].field for name, _ in reads]
            for ((index, _, _), rows), name in itertools.product(zip(parts, kept, strict=True), sources):
                nodata = self._files[index].layout.nodata
                if len(rows) and nodata.differs(feature, name):
                    nodata.check(feature, name, columns[name].pick(rows), lambda row: locate(int(rows[row])))  # noqa: B023

    def _extents(self, parts: list[FileSpan]) -> np.ndarray:
        return np.concatenate([self._files[index].layout.grid.extents(*span) for index, *span in parts])

    def _with_padding(self, block: Block, start: int, stop: int, *, stored: bool) -> Block:
        parts, tiled, label = self.parts(start, stop), self._samples.layout.tiled, self._samples.schema.label
        extents = self._extents(parts)[block.kept]
        if (extents < self._tile).any():
            block = replace(block, extents=extents, tiled=tiled)
        if label is None or label.feature not in block.columns:
            return block
        if stored and label.extent_key:
            shape = next(f.shape for f in self._samples.schema.features if f.name == label.feature)
            own = tiled[label.feature].reshaped(shape).extents(extents) if label.feature in tiled else extents
            block.columns[EXTENT_KEY] = Column.of(own)
        return replace(block, padding=block.padding_of(label.feature, np.arange(len(extents))))

    def parts(self, start: int, stop: int) -> list[FileSpan]:
        """Divide samples of the batch by file."""
        bounds = self._bounds
        first, last = bisect.bisect_right(bounds, start) - 1, bisect.bisect_left(bounds, stop) - 1
        parts = [(index, 0, bounds[index + 1] - bounds[index]) for index in range(first, last + 1)]
        parts[0] = first, start - bounds[first], parts[0][2]
        parts[-1] = last, parts[-1][1], stop - bounds[last]
        return parts

    def _reader(self, index: int) -> FileReader:
        return self._readers.get(index) or self._readers.setdefault(index, FileReader(self._files[index]))

    def _request(self, source: FeatureSource, feature: Feature | None) -> FieldRequest:
        field, derivation = self._samples.layout.fields[source.field], self._selection.derivation
        if field.prefers_float32 and feature and feature.dtype == "float32":
            return source, "float32"
        dtype = _read_as(field, feature.dtype if feature else "string")
        may_fail = field.candidate_dtypes and dtype not in field.candidate_dtypes
        if may_fail and derivation and derivation.program.condition is not None:
            dtype = field.candidate_dtypes[0]  # The cells that do not fit may all be dropped.
        return source, dtype

    def _fetch(
        self, requests: list[FieldRequest], sized: Container[str], parts: list[FileSpan]
    ) -> dict[FieldRequest, Column]:
        if not requests or len(self._files) == 1:
            index, start, stop = parts[0]
            return self._reader(index).read(requests, start, stop)
        located = [
            (opener, start, stop)
            for index, start, stop in parts
            if isinstance(opener := self._files[index].opener, ContiguousFields)
        ]
        # A file may hold a field that its neighbour has only from a key=value folder.
        are_alike = len(located) == len(parts) and len({tuple(file.constants) for file, _, _ in located}) == 1
        if are_alike and not self._files[0].layout.grid.tile:
            wanted = [(source.field, source.per_file) for source, _ in requests]
            return dict(zip(requests, read_together(located, wanted, sized), strict=True))

        def read(part: FileSpan) -> dict[FieldRequest, Column]:
            with contextlib.closing(FileReader(self._files[part[0]])) as reader:
                return reader.read(requests, *part[1:])

        read_parts = storage.map_requests(self._samples.batch.path, read, parts)
        return {request: Column.concatenate([each[request] for each in read_parts]) for request in requests}


def _repeat(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Repeat each value up to its bound. Filling with one is ten times as fast as `np.repeat`."""
    return (
        np.full(bounds[1] - bounds[0], values[0]) if len(values) == 1 else np.repeat(values, np.diff(bounds))
    )


def absent_samples(feature: Feature, count: int) -> Column:
    return absent_rows(Field(feature.dtype, (count, *feature.shape), 0), count)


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
    return _parsed_as(target)


def _parsed_as(target: str) -> str:
    return "float64" if target.startswith(("float", "complex")) else "int64"
