"""Finds every field of an HDF5 file."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.common.members import unreadable
from transforms.sources.hdf5.catalog import Catalog, Entry, WalkOptions
from transforms.sources.hdf5.conventions import dimensions_of, is_dimension_scale, with_conventions
from transforms.sources.hdf5.datasets import attribute_entries, dataset_entries
from transforms.sources.hdf5.library import LIBRARY_ERRORS, Library
from transforms.sources.hdf5.links import Links, Node

_DIMENSION_LINKS = (b"DIMENSION_LIST", b"REFERENCE_LIST")  # HDF5's own bookkeeping.
_MATLAB_INTERNALS = (b"#refs#", b"#subsystem#")


def walk(library: Library, path: str, options: WalkOptions) -> Catalog:
    links = Links(library, path, options.allowed_folders)
    walker = _Walker(links, options)
    with _listing():
        walker.visit_group(links.group(options.group or ""), "", ())
        walker.name_dimensions()
    entries = walker.named_entries()
    has_problems = any(entry.field.problem for entry in entries.values())  # Their texts may name the file.
    return Catalog(entries, not (walker.has_frames or links.names_files or has_problems))


def groups_at(library: Library, path: str, depth: int, allowed_folders: tuple[str, ...]) -> list[str]:
    links = Links(library, path, allowed_folders)

    def below(group: Node, prefix: str, ancestors: tuple[object, ...]) -> Iterator[str]:
        is_last = len(ancestors) == depth
        for link in _link_names(group):
            name = prefix + _text(link)
            try:
                child = links.child(group, link)
            except SourceError as error:
                if not is_last:
                    raise SourceError(f"'{name}': {error}") from error
                yield name  # A broken link may have been a group. Opening it says what is wrong.
                continue
            if isinstance(child.id, h5py.h5g.GroupID) and child.id not in ancestors:
                yield from [name] if is_last else below(child, f"{name}/", (*ancestors, child.id))

    with _listing():
        root = links.root(path)
        return list(below(root, "", (root.id,)))


def _link_names(group: Node) -> list[bytes]:
    names = (link if isinstance(link, bytes) else link.encode() for link in h5py.Group(group.id))
    return [name for name in names if name not in _MATLAB_INTERNALS]


@contextlib.contextmanager
def _listing() -> Iterator[None]:
    try:
        yield
    except LIBRARY_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        raise SourceError(f"its list of contents is damaged: {error}. Fetch it again.") from error


class _Walker:
    def __init__(self, links: Links, options: WalkOptions) -> None:
        self.has_frames = False
        self._options = options
        self._links = links
        self._entries: dict[str, Entry] = {}
        self._tables: list[str] = []
        self._visits = 0
        self._scales: dict[Any, str] = {}  # The name of each dimension scale, by its id.
        self._with_dimensions: dict[str, Node] = {}

    def name_dimensions(self) -> None:
        """Name the arrays' axes, if the length of a first one fits several dimensions. That takes time."""
        lengths = Counter(scale.shape[0] for scale in self._scales)  # An unlimited one may show 0.
        arrays = (self._entries[name].field for name in self._with_dimensions)
        if not any(lengths[a.shape[0] or 0] + lengths[0] > 1 for a in arrays if a.shape and not a.hidden):
            return
        for name, node in self._with_dimensions.items():
            entry = self._entries[name]
            field = replace(entry.field, dimensions=dimensions_of(node, self._scales))
            self._entries[name] = replace(entry, field=field)

    def named_entries(self) -> dict[str, Entry]:
        """Name each entry. The columns of a file's only table go by their own names and their full names."""
        if len(self._tables) != 1:
            return self._entries
        prefix = self._tables[0]
        if any(
            not name.startswith(prefix) for name, entry in self._entries.items() if not entry.field.hidden
        ):
            return self._entries
        columns = {name: entry for name, entry in self._entries.items() if name.startswith(prefix)}
        short = {name.removeprefix(prefix): entry for name, entry in columns.items()}
        full = {name: _hidden(entry) for name, entry in columns.items() if not entry.field.problem}
        others = {name: entry for name, entry in self._entries.items() if name not in columns}
        return short | {name: entry for name, entry in (others | full).items() if name not in short}

    def visit_group(self, group: Node, name: str, ancestors: tuple[object, ...]) -> None:
        if group.id in ancestors:  # A link back up the tree leads to nothing new.
            return
        if len(ancestors) > limits.NESTING:
            raise SourceError(f"its groups are nested more than {limits.NESTING} deep. Store them flatter.")
        attributes = self._visit_attributes(group, name)
        prefix = f"{name}/" if name else ""
        if b"pandas_type" in attributes:
            self._visit_frame(group, name, prefix)
            return
        if b"MATLAB_sparse" in attributes:
            self._add(name, Entry(unreadable("it is a sparse MATLAB matrix. Save it with `full`.")))
            return
        for link in _link_names(group):
            self._count()
            child_name = prefix + _text(link)
            try:
                child = self._links.child(group, link)
                if isinstance(child.id, h5py.h5d.DatasetID):
                    self._visit_dataset(child, child_name)
            except (SourceError, *LIBRARY_ERRORS) as error:
                self._add(child_name, _failed(error))
                continue
            if isinstance(child.id, h5py.h5g.GroupID):
                self.visit_group(child, child_name, (*ancestors, group.id))

    def _visit_frame(self, group: Node, name: str, prefix: str) -> None:
        from transforms.sources.hdf5.pandas_store import frame_entries

        self.has_frames = True
        try:
            columns = frame_entries(group, self._links, self._options.trusted)
        except (SourceError, *LIBRARY_ERRORS) as error:
            self._add(name, _failed(error))
            return
        self._tables.append(prefix)
        for column, entry in columns.items():
            self._add(prefix + column, entry)

    def _visit_dataset(self, dataset: Node, name: str) -> None:
        entries = dataset_entries(dataset, self._links)
        attributes = self._visit_attributes(dataset, name)
        if () not in entries:
            self._tables.append(f"{name}/")
        elif b"DIMENSION_LIST" in attributes:
            self._with_dimensions[name] = dataset
        elif b"CLASS" in attributes and dataset.id.shape and is_dimension_scale(dataset):
            self._with_dimensions[name] = dataset
            self._scales[dataset.id] = name.rpartition("/")[2]
        for path, entry in entries.items():
            if attributes:
                field = with_conventions(entry.field, dataset, attributes, self._options.decode)
                entry = replace(entry, field=field)
            self._add("/".join((name, *path)), entry)

    def _visit_attributes(self, node: Node, owner: str) -> list[bytes]:
        names: list[bytes] = []
        if h5py.h5a.get_num_attrs(node.id):
            h5py.h5a.iterate(node.id, names.append)
        for name in names:
            if name in _DIMENSION_LINKS:
                continue
            try:
                entries = attribute_entries(node, name)
            except (SourceError, *LIBRARY_ERRORS) as error:
                entries = {(): _failed(error)}
            for path, entry in entries.items():
                self._entries.setdefault("/".join((f"{owner}@{_text(name)}", *path)), _hidden(entry))
        return names

    def _add(self, name: str, entry: Entry) -> None:
        if name in self._entries and not self._entries[name].field.hidden:
            entry = Entry(
                unreadable("two arrays of the file go by this name. Rename one.", entry.field.shape[:1])
            )
        self._entries[name] = entry

    def _count(self) -> None:
        self._visits += 1
        if self._visits > limits.FEATURES:
            raise SourceError(
                f"it has more than {limits.FEATURES:,} groups and datasets. If each group is a sample, name "
                "them in `source.groups`."
            )


def _failed(error: Exception) -> Entry:
    if getattr(error, "errno", None):  # The storage failed, not the file.
        raise error
    if isinstance(error, SourceError):
        return Entry(unreadable(str(error)))
    return Entry(
        unreadable(f"h5py cannot read it: {error}. Fetch the file again, or save it as a plain array.")
    )


def _hidden(entry: Entry) -> Entry:
    return replace(entry, field=replace(entry.field, hidden=True))


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
