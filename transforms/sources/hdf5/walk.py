"""Finds every field of an HDF5 file."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import h5py

from shardwright.errors import SourceError
from shardwright.format.meaning import Axis
from transforms import limits
from transforms.sources.api import ReadOptions
from transforms.sources.common.members import MemberPath, unreadable
from transforms.sources.conventions import netcdf
from transforms.sources.hdf5 import matlab
from transforms.sources.hdf5.catalog import Catalog, Entry
from transforms.sources.hdf5.datasets import attribute_entries, dataset_entries
from transforms.sources.hdf5.library import LIBRARY_ERRORS, Library
from transforms.sources.hdf5.links import Hdf5Object, LinkResolver
from transforms.sources.hdf5.variables import Dimensions, as_variable, attribute_text

_DIMENSION_LINKS = (b"DIMENSION_LIST", b"REFERENCE_LIST")  # HDF5's own bookkeeping.
_MATLAB_INTERNALS = (b"#refs#", b"#subsystem#")


def walk(library: Library, path: str, options: ReadOptions) -> Catalog:
    """Visit every group, dataset and attribute below the root, or below `options.group`."""
    links = LinkResolver(library, path, options.allowed_folders)
    with _listing():
        walker = _Walker(links, options, h5py.h5a.exists(links.root(path).id, b"_NCProperties"))
        walker.visit_group(links.group(options.group or ""), "", ())
        walker.finish()
    return Catalog(walker.named_entries())


def groups_at(library: Library, path: str, depth: int, allowed_folders: tuple[str, ...]) -> list[str]:
    links = LinkResolver(library, path, allowed_folders)

    def below(group: Hdf5Object, prefix: str, ancestors: tuple[object, ...]) -> Iterator[str]:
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


def _link_names(group: Hdf5Object) -> list[bytes]:
    names = (link if isinstance(link, bytes) else link.encode() for link in h5py.Group(group.id))
    return [name for name in names if name not in _MATLAB_INTERNALS]


def _attribute_names(node: Hdf5Object) -> list[bytes]:
    names: list[bytes] = []
    if h5py.h5a.get_num_attrs(node.id):
        h5py.h5a.iterate(node.id, names.append)
    return names


@contextlib.contextmanager
def _listing() -> Iterator[None]:
    try:
        yield
    except LIBRARY_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        raise SourceError(f"its list of contents is damaged: {error}. Fetch it again.") from error


class _Walker:
    """Collects an entry for each field. What cannot be read gets one too, which says why."""

    def __init__(self, links: LinkResolver, options: ReadOptions, is_netcdf: bool) -> None:
        self._options = options
        self._links = links
        self._entries: dict[str, Entry] = {}
        self._tables: list[str] = []
        self._visits = 0
        self._is_netcdf = is_netcdf
        self._dimensions = Dimensions(self._coordinate_entry)
        self._with_dimensions: dict[str, tuple[Hdf5Object, list[bytes]]] = {}
        self._auxiliaries: set[str] = set()  # By their names within their groups.
        self._of_matlab: list[str] = []

    def finish(self) -> None:
        """Add what depends on other datasets than an entry's own."""
        entries = self._entries
        for name, (node, attributes) in self._with_dimensions.items():
            axes = self._dimensions.axes_of(node, attributes)
            for own in {name, f"{name}/datetime"} & entries.keys() if axes else ():
                field = entries[own].field
                meaning = replace(field.meaning, axes=(*axes, *[Axis()] * (len(field.shape) - len(axes))))
                entries[own] = replace(entries[own], field=replace(field, meaning=meaning))
        for name, entry in entries.items() if self._auxiliaries else ():
            if name.rpartition("/")[2] in self._auxiliaries:
                entries[name] = replace(entry, field=replace(entry.field, is_auxiliary=True))
        entries |= matlab.oriented({name: entries[name] for name in self._of_matlab}, self._options)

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

    def visit_group(self, group: Hdf5Object, name: str, ancestors: tuple[object, ...]) -> None:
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

    def _visit_frame(self, group: Hdf5Object, name: str, prefix: str) -> None:
        from transforms.sources.hdf5.pandas_store import frame_entries

        try:
            columns = frame_entries(group, self._links, self._options.trusted)
        except (SourceError, *LIBRARY_ERRORS) as error:
            self._add(name, _failed(error))
            return
        self._tables.append(prefix)
        for column, entry in columns.items():
            self._add(prefix + column, entry)

    def _visit_dataset(self, dataset: Hdf5Object, name: str) -> None:
        entries = dataset_entries(dataset, self._links, self._options.unwritten_zeros)
        attributes = self._visit_attributes(dataset, name)
        if () not in entries:
            self._tables.append(f"{name}/")
        elif attributes or self._is_netcdf:
            entries = self._as_variable(entries[()], dataset, name, attributes)
        for path, entry in entries.items():
            own = "/".join((name, *path))
            if b"MATLAB_class" in attributes:
                entry = matlab.with_class(entry, dataset, attributes)
                self._of_matlab.append(own)
            self._add(own, entry)

    def _as_variable(
        self, entry: Entry, dataset: Hdf5Object, name: str, attributes: list[bytes]
    ) -> dict[MemberPath, Entry]:
        is_scale = b"CLASS" in attributes and attribute_text(dataset, b"CLASS") == "DIMENSION_SCALE"
        if is_scale:
            entry = _hidden(entry)
        if is_scale and dataset.id.shape:
            self._dimensions.add_scale(dataset)
        if dataset.id.shape and (is_scale or {b"DIMENSION_LIST", b"DIMENSION_LABELS"} & set(attributes)):
            self._with_dimensions[name] = dataset, attributes
        for naming in map(str.encode, netcdf.NAMING_AUXILIARIES):
            if naming in attributes:
                self._auxiliaries.update(attribute_text(dataset, naming).split())
        entry, times = as_variable(entry, dataset, attributes, self._options.decode, self._is_netcdf)
        return {(): entry, ("datetime",): times} if times else {(): entry}

    def _coordinate_entry(self, scale: Hdf5Object) -> Entry:
        stored = dataset_entries(scale, self._links)[()]
        entry, times = as_variable(stored, scale, _attribute_names(scale), None, self._is_netcdf)
        return times or entry

    def _visit_attributes(self, node: Hdf5Object, owner: str) -> list[bytes]:
        names = _attribute_names(node)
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
