"""Reads what `DataFrame.to_hdf` wrote, in its fixed or its table format, without PyTables."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import dtype_name
from transforms.sources.api import UNNAMED
from transforms.sources.common.frames import categorical, column_name, name_columns
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import MemorySource
from transforms.sources.hdf5.catalog import Entry
from transforms.sources.hdf5.datasets import dataset_entries
from transforms.sources.hdf5.library import read_attribute, read_dataset
from transforms.sources.hdf5.links import Hdf5Object, LinkResolver
from transforms.sources.hdf5.pandas_coding import TIME, Coding, with_optional
from transforms.sources.pickle.pandas_objects import without_missing
from transforms.sources.pickle.placeholders import as_text, attributes_of
from transforms.sources.pickle.screen import Budget
from transforms.sources.pickle.size import check_size
from transforms.sources.pickle.unpickler import load_bytes

_Columns = list[tuple[str, Entry]]
_Index = list[tuple[Any, Entry]]


def frame_entries(group: Hdf5Object, links: LinkResolver, trusted: bool) -> dict[str, Entry]:
    store = _Store(group, links, trusted)
    kind = _attribute(group, "pandas_type")
    if kind not in ("frame", "series", "frame_table", "series_table"):
        raise SourceError(f"it is a pandas {kind}. Save it as a DataFrame.")
    try:
        columns, index = store.table() if kind.endswith("table") else store.fixed(kind == "series")
    except (AttributeError, IndexError) as error:
        raise ValueError(f"the frame's description is damaged ({error})") from error
    entries, unnamed = name_columns(columns, index)
    for name in unnamed:
        entries[name] = replace(entries[name], field=replace(entries[name].field, hidden=True))
    return entries


class _Store:
    def __init__(self, group: Hdf5Object, links: LinkResolver, trusted: bool) -> None:
        self._group = group
        self._links = links
        self._trusted = trusted
        self._encoding = _attribute(group, "encoding") or "utf-8"

    def fixed(self, is_series: bool) -> tuple[_Columns, _Index]:
        if is_series:
            name = _attribute(self._group, "name")
            (entry,) = self._block("values", 1)
            return [(UNNAMED if name is None else column_name(name), entry)], self._fixed_index("index")
        found: dict[str, list[Entry]] = {}
        for block in range(_attribute(self._group, "nblocks")):
            names = self._labels(f"block{block}_items")
            for name, entry in zip(names, self._block(f"block{block}_values", len(names)), strict=True):
                found.setdefault(name, []).append(entry)
        return [(name, found[name].pop(0)) for name in self._labels("axis0")], self._fixed_index("axis1")

    def table(self) -> tuple[_Columns, _Index]:
        table = self._child("table")
        members = dataset_entries(table, self._links)
        if problem := next(iter(members.values())).field.problem:
            raise SourceError(problem)
        found = {}
        for block in map(as_text, _attribute(self._group, "values_cols")):
            entry = self._coded(members[block,], functools.partial(self._table_coding, table, block))
            for position, name in enumerate(_attribute(table, f"{block}_kind")):
                found[column_name(name)] = _one_column(entry, position)
        ((axis, labels),) = _attribute(self._group, "non_index_axes")
        if axis != 1 and _attribute(self._group, "pandas_type") == "frame_table":
            raise SourceError("it is a frame that is stored transposed. Save it without `axes`.")
        info = attributes_of(attributes_of(_attribute(self._group, "info") or {}).get("index", {}))
        coding = Coding(
            _attribute(table, "index_kind") or "", self._encoding, _index_missing(table, "index_")
        )
        index = (
            _PERIODS
            if _is_period(coding.kind, info.get("freq"))
            else self._coded(members["index",], lambda: coding)
        )
        columns = [(name, found[name]) for name in map(column_name, labels)]
        *columns, (_, index) = with_optional([*columns, ("", index)], h5py.Dataset(table.id))
        return columns, [(info.get("index_name"), index)]

    def _table_coding(self, table: Hdf5Object, block: str) -> Coding:
        kind = _attribute(table, f"{block}_dtype") or ""
        if kind.startswith("period") or str(_attribute(table, f"{block}_meta")).startswith("period"):
            raise SourceError(_PERIODS.field.problem)
        if _attribute(table, f"{block}_meta") == "category":
            return Coding(categories=self._categories(block))
        levels = _attribute(self._group, "mi_level_nan_rep") and _attribute(self._group, "levels")
        if _attribute(self._group, "data_col_nan_rep") or (isinstance(levels, list) and block in levels):
            return Coding(kind, self._encoding, _attribute(table, f"{block}_nan_rep"))
        missing = _attribute(self._group, "nan_rep")
        return Coding(kind, self._encoding, "nan" if missing is None else missing)

    def _categories(self, block: str) -> np.ndarray:
        if not all(self._group.id.links.exists(path.encode()) for path in ("meta", f"meta/{block}")):
            return np.empty(0)
        store = _Store(self._child("meta", block, "meta"), self._links, self._trusted)
        table = store._child("table")
        # A category is never missing, whatever it is called.
        coding = Coding(_attribute(table, "values_dtype") or "", self._encoding)
        return np.ma.getdata(coding.values(self._whole(table)["values"]))

    def _block(self, name: str, width: int) -> list[Entry]:
        node = self._child(name)
        if not isinstance(node.id, h5py.h5d.DatasetID):
            return [
                Entry(unreadable("it has a pandas type of its own. Convert it to numbers or text."))
            ] * width
        entry = dataset_entries(node, self._links)[()]
        kind = _attribute(node, "value_type") or ("bool" if _is_bits(node) else "")
        if kind.startswith("period"):
            return [_PERIODS] * width
        plain = entry.stored and not node.id.dtype.hasobject and not TIME.match(kind)
        if plain and _attribute(node, "transposed") and _attribute(node, "shape") is None:
            entry = self._coded(entry, lambda: Coding(kind))
            return [_one_column(entry, position) for position in range(width)]
        try:
            values = self._array(node, Coding(kind))
        except SourceError as error:
            return [Entry(unreadable(str(error), entry.field.shape[:1]))] * width
        return [_loaded(values[:, position] if values.ndim == 2 else values) for position in range(width)]

    def _array(self, node: Hdf5Object, coding: Coding) -> np.ndarray:
        """Read a whole array of the fixed format, with the rows on axis 0."""
        if (shape := _attribute(node, "shape")) is not None:  # An empty array is stored as one dummy value.
            if all(shape):
                raise ValueError("an empty array has a size")
            return np.empty(
                shape[::-1], "U1" if coding.kind in ("object", "str") else _attribute(node, "value_type")
            )
        stored = self._whole(node)
        if stored.dtype.hasobject:
            pickled = stored[0].tobytes()
            values = load_bytes(pickled, self._trusted)
            check_size(values, Budget(len(pickled)))
            if not isinstance(values, np.ndarray):
                raise SourceError("it is a pickled object that is no array. Convert it to numbers or text.")
            values = without_missing(np.asarray(values))
        else:
            values = coding.values(stored)
        return values if _attribute(node, "transposed") else values.T

    def _levels(self, name: str) -> list[tuple[Any, np.ndarray]]:
        if _attribute(self._group, f"{name}_variety") != "multi":
            return [self._level(self._child(name))]
        levels = []
        for level in range(_attribute(self._group, f"{name}_nlevels")):
            title, values = self._level(self._child(f"{name}_level{level}"))
            codes = self._array(self._child(f"{name}_label{level}"), Coding())
            levels.append((title, categorical(np.ma.getdata(values), codes)))
        return levels

    def _level(self, node: Hdf5Object) -> tuple[Any, np.ndarray]:
        kind = _attribute(node, "kind") or ""
        if _is_period(kind, _attribute(node, "freq")):
            raise SourceError(_PERIODS.field.problem)
        return _attribute(node, "name"), self._array(
            node, Coding(kind, self._encoding, _index_missing(node, ""))
        )

    def _labels(self, name: str) -> list[str]:
        levels = (np.ma.getdata(values).tolist() for _, values in self._levels(name))
        return [column_name(label) for label in zip(*levels, strict=True)]

    def _fixed_index(self, name: str) -> _Index:
        if _attribute(self._group, f"{name}_variety") != "multi":
            node = self._child(name)
            if _attribute(node, "kind") == "integer" and _attribute(node, "freq") is None:
                return [(_attribute(node, "name"), self._block(name, 1)[0])]
        try:
            return [(title, _loaded(values)) for title, values in self._levels(name)]
        except SourceError as error:
            return [(None, Entry(unreadable(str(error))))]

    def _coded(self, entry: Entry, find_coding: Callable[[], Coding]) -> Entry:
        try:
            coding = find_coding()
        except SourceError as error:
            return Entry(unreadable(str(error), entry.field.shape[:1]))
        stored = np.empty(0, "S1" if entry.field.dtype in ("bytes", "string") else entry.field.dtype)
        values = coding.values(stored)
        if values is stored:
            return entry
        return replace(entry, field=replace(entry.field, dtype=dtype_name(values.dtype)), decode=coding)

    def _whole(self, node: Hdf5Object) -> np.ndarray:
        for entry in dataset_entries(node, self._links).values():
            is_unwritten = entry.field.warning or entry.field.ambiguity
            if entry.field.problem or not entry.stored or entry.stored.pieces or is_unwritten:
                raise SourceError(
                    entry.field.problem or "a part of the frame has no values in this file. Save it again."
                )
            Budget(node.id.get_storage_size()).check(entry.field.nbytes)
        return read_dataset(h5py.Dataset(node.id), ())

    def _child(self, *names: str) -> Hdf5Object:
        node = self._group
        for name in names:
            node = self._links.child(node, name.encode())
        return node


_PERIODS = Entry(unreadable("it holds pandas periods. Convert them with `to_timestamp()`."))


def _is_period(kind: str, frequency: Any) -> bool:
    return kind == "integer" and frequency is not None


def _is_bits(node: Hdf5Object) -> bool:
    return bool(node.id.get_type().get_class() == h5py.h5t.BITFIELD)


def _index_missing(node: Hdf5Object, prefix: str) -> str | None:
    name = f"{prefix}nan_rep"
    return _attribute(node, name) if h5py.h5a.exists(node.id, name.encode()) else "nan"


def _attribute(node: Hdf5Object, name: str) -> Any:
    """Read an attribute as PyTables does, which pickles all but numbers and text. None if there is none."""
    if not h5py.h5a.exists(node.id, name.encode()) or h5py.h5a.open(node.id, name.encode()).shape is None:
        return None
    stored = read_attribute(node.id, name.encode())
    value = stored.tolist()
    if (
        isinstance(value, bytes)
        and value.endswith(b".")
        and h5py.check_string_dtype(stored.dtype).encoding == "ascii"
    ):
        with contextlib.suppress(SourceError):
            pickled, value = value, load_bytes(value)
            check_size(value, Budget(len(pickled)))
    return as_text(value)


def _one_column(entry: Entry, position: int) -> Entry:
    field = entry.field
    if len(field.shape) < 2:
        return entry
    if position >= (field.shape[1] or 0):
        raise ValueError("a block has fewer columns than names")
    nbytes = field.nbytes // (field.shape[1] or 1)
    field = replace(field, shape=field.shape[:1], nbytes=nbytes, chunks=field.chunks[:1])
    return replace(entry, field=field, position=position)


def _loaded(values: np.ndarray) -> Entry:
    source = MemorySource({"": values})
    field = replace(source.fields[""], hidden=False)
    return Entry(field, loaded=None if field.problem else source.read({"": ""}, (slice(0, len(values)),))[""])
