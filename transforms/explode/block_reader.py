"""Reading a block of a range's samples: their features, their classes and their splits."""

import functools
import math
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES, ClassLabel, Feature
from shardwright.format.weights import inside_extent
from shardwright.io import storage
from transforms.explode.cast import conform
from transforms.explode.feature_type import EXTENT_KEY, Schema
from transforms.explode.ranges import SampleRange
from transforms.read.features import FeatureSource
from transforms.recipe.model import Recipe
from transforms.sources.base import PARSED_DTYPES, Box, Field, Source
from transforms.sources.common.whole import as_one_sample
from transforms.weights.labels import Classes
from transforms.weights.splits import Assignment, split_by_key, split_by_position


@dataclass(frozen=True)
class Block:
    start: int
    columns: dict[str, Column]
    classes: Classes | None
    rows: dict[str, np.ndarray]  # For each split, its samples. Dropped ones are in none.

    def take(
        self, rows: np.ndarray, schema: Schema, weights: Mapping[ClassLabel, float]
    ) -> dict[str, Column]:
        """Some of the samples, in order, with their weights if the schema stores them."""
        columns = {name: column.pick(rows) for name, column in self.columns.items()}
        if schema.weight and self.classes:
            columns[schema.weight.name] = replace(self.classes, codes=self.classes.codes.pick(rows)).weigh(
                weights
            )
        return columns


class SampleReader:
    """A context manager that several threads may read from. The file is opened only if need be."""

    def __init__(self, samples: SampleRange, recipe: Recipe) -> None:
        self._samples = samples
        self._recipe = recipe
        self._grid = samples.arrays.grid
        self._selection = samples.arrays.selection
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

    def read(
        self, start: int, stop: int, names: Collection[str] | None = None, *, classes: bool = True
    ) -> Block:
        """Samples within one block of the grid: all features, or the named ones and what splits them.

        Without `classes`, the label is looked at only if its gaps decide which samples are dropped.
        """
        schema, key = self._samples.schema, self._selection.key
        drops = self._recipe.weights is not None and self._recipe.weights.missing == "drop"
        label = schema.label if classes or drops else None
        wanted = {*(names or ()), key, label and label.feature}
        features = [f for f in schema.features if names is None or f.name in wanted]
        requests = {f.name: self._request(self._selection.features[f.name], f) for f in features}
        key_request = [self._request(key, None)] if isinstance(key, FeatureSource) else []
        found = self._fetch([*requests.values(), *key_request], start, stop)

        def locate(sample: int) -> str:
            return self._locate(start + sample)

        columns = {f.name: conform(found[requests[f.name]], f, locate) for f in features}
        if names is None and schema.label and schema.label.extent_key:
            columns[EXTENT_KEY] = Column.of(self._grid.extents(start, stop))
        keys = found[key_request[0]] if key_request else columns[key] if isinstance(key, str) else None
        found_classes = (
            Classes.of(columns[label.feature], label, self._padding(start, stop), locate) if label else None
        )
        kept = np.arange(stop - start)
        if label and found_classes and found_classes.missing.any():
            if not drops:
                place = locate(int(found_classes.missing.argmax()))
                raise SourceError(
                    f"{place}: the label '{label.feature}' is missing. "
                    "Fill it in, or drop such samples with --drop-unlabelled (`weights: {missing: drop}`)."
                )
            kept = np.flatnonzero(~found_classes.missing)
        return Block(start, columns, found_classes, self._rows_by_split(keys, kept, start, stop))

    def _rows_by_split(
        self, keys: Column | None, kept: np.ndarray, start: int, stop: int
    ) -> dict[str, np.ndarray]:
        if not len(kept):
            return {}
        if self._samples.split is not None:
            return {self._samples.split: kept}
        assignment: Assignment
        if keys is None:
            names, codes = split_by_position(self._samples.file.key, start, stop, self._recipe)
            assignment = names, codes[kept]
        else:
            assignment = split_by_key(
                keys.pick(kept), self._recipe, lambda row: self._locate(start + int(kept[row]))
            )
        names, codes = assignment
        return {name: rows for code, name in enumerate(names) if len(rows := kept[codes == code])}

    @property
    def _source(self) -> Source:
        with self._opening:
            self._opened = self._opened or self._samples.open()
            return self._opened

    def _request(self, choice: FeatureSource, feature: Feature | None) -> tuple[FeatureSource, str]:
        return choice, _read_as(
            self._samples.arrays.fields[choice.field], feature.dtype if feature else "string"
        )

    def _fetch(
        self, requests: list[tuple[FeatureSource, str]], start: int, stop: int
    ) -> dict[tuple[FeatureSource, str], Column]:
        found = {}
        pending = []
        for choice, dtype in dict.fromkeys(requests):
            if choice.per_file:
                found[choice, dtype] = self._whole(choice.field, dtype).take(np.zeros(stop - start, np.intp))
            elif self._is_read_in_slabs(choice.field, start, stop):
                read = functools.partial(self._read_box, choice.field, dtype)
                found[choice, dtype] = Column.of(self._grid.cut_in_slabs(read, start, stop))
            else:
                pending.append((choice, dtype))
        while pending:  # One pass, unless a column is wanted in two types.
            dtypes = {choice.field: dtype for choice, dtype in pending}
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
        """Not where many small reads would inflate chunks again, or wait for a network one by one."""
        arrays = self._samples.arrays
        is_cheap = not arrays.fields[name].chunks and not storage.is_remote(self._samples.file.path)
        return (
            is_cheap
            and bool(self._grid.tile)
            and self._grid.is_one_large_row(start, stop, arrays.sample_bytes)
        )

    def _read_box(self, name: str, dtype: str, box: Box) -> np.ndarray:
        return self._source.read({name: dtype}, box)[name].dense()

    def _read_whole(self, name: str, dtype: str) -> Column:
        return as_one_sample(self._source, name, self._samples.arrays.fields[name], dtype)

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
    """The type to parse a column of text as, on the way to `target`. Any other field has just one."""
    if not field.candidate_dtypes:
        return field.dtype
    if target in TEXT_DTYPES:
        return "string"
    if field.candidate_dtypes[0] == "bool":
        return "bool"
    if target in PARSED_DTYPES and (target != "bool" or "int64" not in field.candidate_dtypes):
        return target
    return "float64" if target.startswith(("float", "complex")) else "int64"
