"""Reads a TTree or an RNTuple of a ROOT file with uproot. An entry is a row; jagged branches are ragged."""

import bisect
import functools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.io import storage
from transforms.sources.api import ArraySource, Field, Format, ReadOptions, Slices, decoding, import_extra

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_READ_AHEAD = 64 << 10  # Bytes of a branch. A call of uproot costs more than a small basket does.

_Fields = Mapping[str, tuple[str, Field]]  # Each with the name of its branch.
_Columns = Mapping[str, Column | str]  # Or why a field's entries make none.


class _Tree(ArraySource):
    """`known` spares a worker the work of finding the types of perhaps thousands of branches."""

    def __init__(self, path: str, options: ReadOptions, known: _Fields | None = None) -> None:
        uproot, _ = import_extra("uproot", "root"), import_extra("awkward", "root")
        self._file = storage.open_ranged(path)
        try:
            with decoding("ROOT file"):
                top = uproot.open(self._file, array_cache=None, use_threads=False)
                if top.file.fEND > self._file.size:
                    raise ValueError(f"it is cut short, to {self._file.size:,} of {top.file.fEND:,} bytes")
                tree = top[_tree_name(top, options.settings.get("tree") or options.group)]
                self._branches = {each.name: each for each in _branches(tree, self._file.size, options)}
                self._known = known or self._describe(_projected(tree))
        except BaseException:
            self._file.close()
            raise
        self.fields = {name: field for name, (_, field) in self._known.items()}
        self.open_again = functools.partial(_Tree, path, options, self._known)
        self._lock = threading.Lock()  # uproot seeks in the file.

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        with self._lock:
            return {name: self._branches[self._known[name][0]].read(name, slices) for name in dtypes}

    def locate(self, row: int) -> str:
        return f"entry {row}"

    def close(self) -> None:
        self._branches.clear()
        self._file.close()

    def _describe(self, hidden: set[str]) -> _Fields:
        types: dict[str, Any] = {}
        return {
            name: (branch.name, replace(field, hidden=name in hidden))
            for branch in self._branches.values()
            for name, field in branch.fields(types).items()
        }


class _Branch:
    """A branch of a TTree or a top-level field of an RNTuple. It keeps the entries that were last read."""

    def __init__(self, name: str, reader: Any, bounds: list[int] | None, nbytes: int, options: ReadOptions):
        self.name, self._reader, self._clusters, self._nbytes = name, reader, bounds, int(nbytes)
        self._wanted = options.wanted_names
        self._loaded = range(0)
        self._columns: _Columns = {}

    @functools.cached_property
    def _bounds(self) -> list[int]:
        """The entries at which its baskets or clusters start, and its end."""
        return [0, *(self._clusters or self._reader.entry_offsets), int(self._reader.num_entries)]

    def fields(self, types: dict[str, Any]) -> dict[str, Field]:
        """Describe its leaves. `types` has what was found for earlier branches, most of which are alike."""
        from transforms.sources.arrow.lists import split_lists
        from transforms.sources.common.arrow_columns import dtype_of, element_type, leaves
        from transforms.sources.common.members import unreadable

        reader, entries, found = self._reader, self._bounds[-1], {}
        chunks = (max(1, int(np.diff(self._bounds).max())),)
        try:
            with decoding("branch"):
                key = self.name if self._clusters else reader.interpretation.cache_key
                if key not in types:
                    empty = reader.array(entry_start=0, entry_stop=0)
                    types[key] = empty.layout.is_option, _to_arrow(empty)
                optional, arrow = types[key]
                for leaf in leaves(self.name, arrow):
                    for name, array in split_lists(*leaf, self._wanted):
                        element, shape = element_type(array.type)
                        field = Field(dtype_of(element), (entries, *shape), self._nbytes)
                        found[name] = replace(field, optional=optional, chunks=chunks)
        except SourceError:
            problem = f"uproot makes no array of its type, {reader.typename}. Put it in `leave_out`."
            return {self.name: unreadable(problem, (entries,))}
        return found

    def read(self, name: str, slices: Slices) -> Column:
        from transforms.sources.common.memory import cut

        start, stop = slices[0].start, slices[0].stop
        pieces: list[Column] = []
        while start < stop or not pieces:
            if start not in self._loaded:
                self._load(start, stop)
            rows = slice(start - self._loaded.start, min(stop, self._loaded.stop) - self._loaded.start)
            if isinstance(column := self._columns[name], str):
                raise SourceError(f"'{name}': {column}")
            pieces.append(cut(column, (rows, *slices[1:])))
            start = self._loaded.stop
        return Column.concatenate(pieces)

    def _load(self, start: int, stop: int) -> None:
        """Read the whole baskets that hold some entries, since a part of one costs as much."""
        bounds, self._loaded, self._columns = self._bounds, range(0), {}
        stop = min(bounds[-1], max(stop, start + _READ_AHEAD * bounds[-1] // max(1, self._nbytes)))
        start = bounds[bisect.bisect_right(bounds, start) - 1]
        stop = min(bounds[bisect.bisect_left(bounds, stop)], bounds[-1])
        with decoding(f"ROOT file: '{self.name}' is damaged in entries {start} to {stop - 1}"):
            read = self._from_baskets if start < stop and self._plain_dtype else self._through_arrow
            count, self._columns = read(start, stop)
            if count != stop - start:  # uproot clips the range without a word.
                raise ValueError(f"it has {count} of them")
        self._loaded = range(start, stop)

    def _through_arrow(self, start: int, stop: int) -> tuple[int, _Columns]:
        from transforms.sources.arrow.batch import ArrowBatch
        from transforms.sources.common.arrow_columns import leaves

        array = self._reader.array(entry_start=start, entry_stop=stop)
        batch = ArrowBatch(leaves(self.name, _to_arrow(array)), self._wanted, start)
        return len(array), {name: each.problem or batch.columns[name] for name, each in batch.fields.items()}

    @functools.cached_property
    def _plain_dtype(self) -> str | None:
        """The dtype of a TTree's numbers or lists of numbers, which `_from_baskets` reads faster."""
        if self._clusters or f"{self.name}/present" in self._wanted:
            return None
        uproot, kind = import_extra("uproot", "root"), self._reader.interpretation
        inner = kind.content if type(kind) is uproot.AsJagged else kind
        return (
            inner.to_dtype.name if type(inner) is uproot.AsDtype and inner.to_dtype.kind in "biuf" else None
        )

    def _from_baskets(self, start: int, stop: int) -> tuple[int, _Columns]:
        reader, firsts = self._reader, self._bounds[1:]
        baskets = map(
            reader.basket, range(bisect.bisect_left(firsts, start), bisect.bisect_left(firsts, stop))
        )
        parts = [
            reader.interpretation.basket_array(each.data, each.byte_offsets, each, reader, {}, 0, None, {})
            for each in baskets
        ]
        if isinstance(parts[0], np.ndarray):
            column = Column.of(np.concatenate(parts, dtype=self._plain_dtype))
        else:
            values = [part.content[part.offsets[0] : part.offsets[-1]] for part in parts]
            lengths = np.concatenate([np.diff(part.offsets) for part in parts], dtype=np.int64)
            column = Column(np.concatenate(values, dtype=self._plain_dtype), lengths[:, None])
            if (lengths < 0).any() or lengths.sum() != len(column.values):
                raise ValueError("its lists lie outside their basket")
        return len(column), {self.name: column}


def _to_arrow(array: Any) -> Any:
    return import_extra("awkward", "root").to_arrow(array, extensionarray=False)


def _branches(tree: Any, file_size: int, options: ReadOptions) -> Iterator[_Branch]:
    if hasattr(tree, "cluster_summaries"):
        bounds = [0, *(cluster.num_first_entry for cluster in tree.cluster_summaries)]
        for field in tree.fields:
            yield _Branch(field.name, field, bounds, 2 * file_size // len(tree.fields), options)
        return
    for name, reader in tree.iteritems(recursive=True, full_paths=True):
        if not reader.branches:  # The members of a split object are branches of their own.
            yield _Branch(name, reader, None, reader.uncompressed_bytes, options)


def _projected(tree: Any) -> set[str]:
    """Name the fields of an RNTuple whose values a projected field gives under a second name."""
    sources = {record.source_field_id for record in getattr(tree, "field_records", ())}
    fields = tree.values(recursive=True) if sources else ()
    return {
        each.path.replace(".", "/")
        for each in fields
        if each.field_id in sources and each.path and not each.top_level
    }


def _tree_name(top: Any, chosen: str | None) -> str:
    """Choose a tree. Of its cycles, such as `t;1` and `t;2`, the last counts: the others are backups."""
    classes = top.classnames(recursive=True, cycle=False)
    trees = [name for name, kind in classes.items() if kind in _TREES]
    if chosen and chosen.partition(";")[0].strip("/") in trees:
        return chosen
    if not trees:
        raise SourceError("it has no TTree or RNTuple. Read its other objects in `source.loader`.")
    filled = [name for name in trees if top[name].num_entries] or trees if trees[1:] else trees
    if len(filled) == 1 and not chosen:
        return filled[0]
    cause = f"it has no tree '{chosen}'" if chosen else "it has several trees"
    raise SourceError(f"{cause}. Write one of {listed(f'`source: {{tree: {name}}}`' for name in filled)}.")


FORMAT = Format(
    open=_Tree,
    suffixes=(".root",),
    signatures=(b"root\0",),
    options={"tree": str},
    is_table=True,
    holds_gil=True,
)
