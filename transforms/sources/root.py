"""Reads a TTree or an RNTuple of a ROOT file with uproot. An entry is a row; jagged branches are ragged."""

import bisect
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.io import storage
from transforms.sources.api import ArraySource, Field, Format, ReadOptions, Slices, decoding, import_extra
from transforms.sources.common.members import unreadable

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_READ_AHEAD = 256 << 10  # Bytes of a branch. A call of uproot costs more than a small basket does.


@dataclass
class _Branch:
    """A branch of a TTree or a top-level field of an RNTuple, with the entries that were last read."""

    name: str
    reader: Any
    bounds: list[int]  # The entries at which its baskets or clusters start, and its end.
    nbytes: int
    start: int = 0
    stop: int = 0
    columns: Mapping[str, Column] | None = None


class _Tree(ArraySource):
    def __init__(self, path: str, options: ReadOptions) -> None:
        uproot, self._awkward = import_extra("uproot", "root"), import_extra("awkward", "root")
        self.fields: dict[str, Field] = {}
        self._wanted = options.wanted_names
        self._branches: dict[str, _Branch] = {}  # By the names of their fields.
        self._types: dict[str, tuple[bool, Any]] = {}
        self._lock = threading.Lock()  # uproot seeks in the file.
        self._file = storage.open_ranged(path)
        try:
            with decoding("ROOT file"):
                top = uproot.open(self._file, array_cache=None, use_threads=False)
                if top.file.fEND > self._file.size:
                    raise ValueError(f"it is cut short, to {self._file.size:,} of {top.file.fEND:,} bytes")
                tree = top[_tree_name(top, options.settings.get("tree") or options.group)]
                if hasattr(tree, "cluster_summaries"):
                    self._add_ntuple(tree)
                else:
                    self._add_tree(tree)
        except BaseException:
            self.close()
            raise

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        from transforms.sources.common.memory import cut

        found = {}
        for name in dtypes:
            branch, start, stop = self._branches[name], slices[0].start, slices[0].stop
            pieces: list[Column] = []
            with self._lock:
                while start < stop or not pieces:
                    if branch.columns is None or not branch.start <= start < branch.stop:
                        self._load(branch, name, start, stop)
                    assert branch.columns is not None
                    rows = slice(start - branch.start, min(stop, branch.stop) - branch.start)
                    pieces.append(cut(branch.columns[name], (rows, *slices[1:])))
                    start = branch.stop
            found[name] = Column.concatenate(pieces)
        return found

    def locate(self, row: int) -> str:
        return f"entry {row}"

    def close(self) -> None:
        self._branches.clear()
        self._file.close()

    def _add_tree(self, tree: Any) -> None:
        for name, reader in tree.iteritems(recursive=True, full_paths=True):
            if not reader.branches:  # The members of a split object are branches of their own.
                self._add(_Branch(name, reader, reader.entry_offsets, reader.uncompressed_bytes), set())

    def _add_ntuple(self, ntuple: Any) -> None:
        bounds = [*(cluster.num_first_entry for cluster in ntuple.cluster_summaries), ntuple.num_entries]
        # A projected field is a second name for another's values.
        sources = {record.source_field_id for record in ntuple.field_records}
        aliased = {
            field.path.replace(".", "/")
            for field in ntuple.values(recursive=True)
            if field.field_id in sources and field.path and not field.top_level
        }
        for field in ntuple.fields:
            self._add(_Branch(field.name, field, bounds, 2 * self._file.size // len(ntuple.fields)), aliased)

    def _add(self, branch: _Branch, hidden: set[str]) -> None:
        from transforms.sources.arrow.lists import split_lists
        from transforms.sources.common.arrow_columns import dtype_of, element_type, leaves

        entries, found = int(branch.reader.num_entries), {}
        chunks = (max(1, int(np.diff(branch.bounds).max(initial=0))),)
        try:
            with decoding("branch"):
                optional, empty = self._type_of(branch.reader)
                for leaf in leaves(branch.name, empty):
                    for name, array in split_lists(*leaf, self._wanted):
                        element, shape = element_type(array.type)
                        field = Field(dtype_of(element), (entries, *shape), int(branch.nbytes), chunks=chunks)
                        found[name] = replace(field, optional=optional, hidden=name in hidden)
        except SourceError:
            problem = f"uproot makes no array of its type, {branch.reader.typename}. Use `source.loader`."
            found = {branch.name: unreadable(problem, (entries,))}
        self.fields |= found
        self._branches |= dict.fromkeys(found, branch)

    def _type_of(self, reader: Any) -> tuple[bool, Any]:
        """Return whether entries may be absent, and an empty Arrow array. Many branches share these."""
        key = reader.interpretation.cache_key if hasattr(reader, "interpretation") else reader.name
        if key not in self._types:
            empty = reader.array(entry_start=0, entry_stop=0)
            optional = isinstance(empty.type.content, self._awkward.types.OptionType)
            self._types[key] = optional, self._awkward.to_arrow(empty, extensionarray=False)
        return self._types[key]

    def _load(self, branch: _Branch, name: str, start: int, stop: int) -> None:
        """Read the whole baskets that hold some entries, since a part of one costs as much."""
        entries, branch.columns = int(branch.reader.num_entries), None
        bounds = [0, *branch.bounds, entries]
        stop = max(stop, min(entries, start + _READ_AHEAD * entries // max(1, branch.nbytes)))
        start = bounds[bisect.bisect_right(bounds, start) - 1]
        stop = min(bounds[bisect.bisect_left(bounds, stop)], bounds[-1])
        with decoding(f"ROOT file: '{name}' is damaged in entries {start} to {stop - 1}"):
            array = branch.reader.array(entry_start=start, entry_stop=stop)
            if len(array) != stop - start:  # uproot clips the range without a word.
                raise ValueError(f"it has {len(array)} of them")
            branch.start, branch.stop, branch.columns = start, stop, self._columns(branch, name, array, start)

    def _columns(self, branch: _Branch, name: str, array: Any, start: int) -> Mapping[str, Column]:
        """Convert by way of Arrow. Lists of floats, the bulk of most trees, go faster without it."""
        from transforms.sources.arrow.batch import ArrowBatch
        from transforms.sources.common.arrow_columns import leaves

        layout = array.layout
        is_jagged = isinstance(layout, self._awkward.contents.ListOffsetArray) and layout.content.is_numpy
        if is_jagged and layout.content.dtype.kind == "f" and layout.content.data.ndim == 1:
            offsets = layout.offsets.data.astype(np.int64, copy=False)
            return {name: Column(layout.content.data[offsets[0] : offsets[-1]], np.diff(offsets)[:, None])}
        arrow = self._awkward.to_arrow(array, extensionarray=False)
        batch = ArrowBatch(leaves(branch.name, arrow), self._wanted, start)
        if problem := batch.fields[name].problem:
            raise SourceError(f"'{name}': {problem}")
        return batch.columns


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
