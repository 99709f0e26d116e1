"""Follows links, virtual datasets and external storage, never beyond the allowed folders.

Left to itself, HDF5 opens any file that a source names, and returns zeros for one that is missing.
"""

import math
import os
import posixpath
from dataclasses import dataclass
from typing import Any

import h5py

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms import limits
from transforms.sources.hdf5.library import Library, is_partly_unwritten, missing_filter

# An earlier HDF5 takes a source for missing if it is locked, or open with another setting for locks.
READS_VIRTUAL_FILES = h5py.version.hdf5_version_tuple >= (1, 14, 6)


@dataclass(frozen=True)
class Hdf5Object:
    """Holds an open group or dataset, with a path to it that has hard links only."""

    id: Any
    file: str
    path: bytes
    linked: tuple[str, ...] = ()

    @property
    def other_file(self) -> str | None:
        """Return its file, unless that is the source file itself."""
        return self.file if self.file in self.linked else None


class LinkResolver:
    """Opens the objects of one source by their links, and finds the other files that they lead to."""

    def __init__(self, library: Library, path: str, allowed_folders: tuple[str, ...]) -> None:
        self._library = library
        self._path = path
        self._allowed_folders = allowed_folders
        self._hops = 0
        self._over_unwritten: set[tuple[str, bytes]] = set()
        self._virtual_files: dict[tuple[str, bytes], tuple[str, ...]] = {}

    def root(self, file: str, linked: tuple[str, ...] = ()) -> Hdf5Object:
        try:
            root = h5py.h5o.open(self._library.file(file).id, b"/")
        except SourceError as error:
            if file == self._path:
                raise
            raise SourceError(f"it leads to {file}, but {error}") from error
        return Hdf5Object(root, file, b"", linked if file in (self._path, *linked) else (*linked, file))

    def group(self, name: str) -> Hdf5Object:
        self._hops = 0
        node = self._descend(self.root(self._path), name.encode())
        if not isinstance(node.id, h5py.h5g.GroupID):
            raise SourceError(f"'{name}' is not a group. Correct `source.groups`.")
        return node

    def child(self, group: Hdf5Object, name: bytes) -> Hdf5Object:
        self._hops = 0
        return self._step(group, name)

    def pieces(self, dataset: Hdf5Object, properties: Any, nbytes: int) -> tuple[tuple[str, int, int], ...]:
        """Return the file, offset and size of each piece of a dataset's external storage."""
        pieces = []
        for position in range(properties.get_external_count()):
            name, offset, size = properties.get_external(position)
            if size := min(size, nbytes):
                file = self._find(os.fsdecode(name), dataset.file, "its data is in", "HDF5_EXTFILE_PREFIX")
                if storage.stat(file).size < offset + size:
                    raise SourceError(f"its data is in {file}, which is cut short. Fetch that again.")
                pieces.append((file, offset, size))
                nbytes -= size
        return tuple(pieces)

    def virtual_files(self, dataset: Hdf5Object, depth: int = 0) -> tuple[str, ...]:
        """Return the files behind a virtual dataset, once each of its sources is known to be whole."""
        if not storage.is_os_path(dataset.file):
            raise SourceError(
                "it is a virtual dataset, which HDF5 reads only from a local disk. Copy it there."
            )
        if depth > limits.NESTING:
            raise SourceError("it is a virtual dataset that is its own source. Repair the file.")
        key = dataset.file, dataset.path
        if key not in self._virtual_files:
            properties = dataset.id.get_create_plist()
            files: list[str] = []
            for position in range(properties.get_virtual_count()):
                files += self._virtual_source(dataset, properties, position, depth)
            if files and not READS_VIRTUAL_FILES:
                raise SourceError(
                    f"it is a virtual dataset over other files, for which HDF5 {h5py.version.hdf5_version} "
                    'can return zeros. Upgrade it: pip install "h5py>=3.13"'
                )
            self._virtual_files[key] = tuple(dict.fromkeys(files))
        return self._virtual_files[key]

    def has_gaps(self, dataset: Hdf5Object) -> bool:
        """True for a virtual dataset with elements that no source gives, or that were never written."""
        properties = dataset.id.get_create_plist()
        if properties.get_layout() != h5py.h5d.VIRTUAL:
            return False
        shape, mapped = dataset.id.shape, 0
        for position in range(properties.get_virtual_count()):
            selected = properties.get_virtual_vspace(position)
            is_regular = (
                selected.get_select_type() == h5py.h5s.SEL_HYPERSLABS and selected.is_regular_hyperslab()
            )
            mapped += _selected_within(selected, shape) if is_regular else selected.get_select_npoints()
        return mapped < math.prod(shape) or (dataset.file, dataset.path) in self._over_unwritten

    def _virtual_source(
        self, dataset: Hdf5Object, properties: Any, position: int, depth: int
    ) -> tuple[str, ...]:
        names = properties.get_virtual_filename(position), properties.get_virtual_dsetname(position)
        if any("%b" in name.replace("%%", "") for name in names):
            raise SourceError("it is a virtual dataset over a pattern of names. Convert its sources instead.")
        name, path = (name.replace("%%", "%") for name in names)
        file = dataset.file
        if name != ".":
            file = self._find(name, file, "it is a virtual dataset with the source", "HDF5_VDS_PREFIX")
        self._hops = 0
        source = self._descend(self.root(file), path.encode())
        if not isinstance(source.id, h5py.h5d.DatasetID):
            raise SourceError(f"its source '{path}' in {file} is not a dataset. Repair the file.")
        if not _covers(source.id, dataset.id.shape, properties, position):
            raise SourceError(
                f"its source '{path}' in {file} has shape {source.id.shape}, less than the virtual dataset "
                "takes from it. Restore that file."
            )
        inner = source.id.get_create_plist()
        if absent := missing_filter(inner):
            raise SourceError(f"its source '{path}' in {file} needs the filter {absent}, which is missing.")
        if inner.get_external_count():
            raise SourceError(
                f"its source '{path}' in {file} has external storage. Convert that file instead."
            )
        files = source.linked
        if inner.get_layout() == h5py.h5d.VIRTUAL:
            files += self.virtual_files(source, depth + 1)
        has_own_fill = inner.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        if not has_own_fill and (is_partly_unwritten(source.id) or self.has_gaps(source)):
            self._over_unwritten.add((dataset.file, dataset.path))
        return files

    def _step(self, group: Hdf5Object, name: bytes) -> Hdf5Object:
        kind = group.id.links.get_info(name).type
        if kind == h5py.h5l.TYPE_HARD:
            return Hdf5Object(
                h5py.h5o.open(group.id, name), group.file, group.path + b"/" + name, group.linked
            )
        self._hops += 1
        if self._hops > limits.NESTING:
            raise SourceError("it is a link that leads in a circle. Repair the file.")
        if kind == h5py.h5l.TYPE_SOFT:
            return self._descend(group, group.id.links.get_val(name))
        file, path = group.id.links.get_val(name)
        file = self._find(os.fsdecode(file), group.file, "it is a link to", "HDF5_EXT_PREFIX")
        return self._descend(self.root(file, group.linked), path)

    def _descend(self, node: Hdf5Object, path: bytes) -> Hdf5Object:
        if path.startswith(b"/"):
            node = self.root(node.file, node.linked)
        for name in path.split(b"/"):
            if name in (b"", b"."):
                continue
            if not isinstance(node.id, h5py.h5g.GroupID) or not node.id.links.exists(name):
                target = path.decode(errors="replace")
                raise SourceError(f"it leads to '{target}' in {node.file}, which is not there. Restore it.")
            node = self._step(node, name)
        return node

    def _find(self, name: str, holder: str, relation: str, variable: str) -> str:
        """Find the file that HDF5 would take for a name in `holder`, by searching in HDF5's own order."""
        folder = storage.parent(holder)
        relative = posixpath.basename(name) if posixpath.isabs(name) else name
        if not storage.is_os_path(holder):
            candidates = [storage.absolute(storage.join(folder, relative))]
        else:
            prefixes = [p.replace("${ORIGIN}", folder) for p in os.environ.get(variable, "").split(":") if p]
            places = (*prefixes, folder, os.getcwd(), os.path.dirname(os.path.realpath(holder)))
            candidates = [name] * (name != relative) + [os.path.join(place, relative) for place in places]
        found = next(filter(storage.exists, candidates), None)
        if found is None:
            raise SourceError(f"{relation} {name}, which is missing. Put that file back beside this one.")
        real = storage.real_path(found)
        if real != storage.real_path(self._path) and not any(
            storage.is_within(real, storage.real_path(allowed)) for allowed in self._allowed_folders
        ):
            raise SourceError(
                f"{relation} {real}, outside the source folders. If that is meant, add its folder to "
                "`source.allow`."
            )
        if storage.is_os_path(real) and not os.path.isfile(real):
            raise SourceError(f"{relation} {real}, which is not a regular file. Repair the link.")
        plain = storage.absolute(found)
        return plain if storage.real_path(plain) == real else real


def _covers(source: Any, virtual_shape: tuple[int, ...], properties: Any, position: int) -> bool:
    """Tell whether a source dataset holds all that one mapping of a virtual dataset selects."""
    try:
        selected = properties.get_virtual_srcspace(position)
        if selected.get_select_type() == h5py.h5s.SEL_ALL:
            wanted = properties.get_virtual_vspace(position).get_select_npoints()
            return bool(source.get_space().get_simple_extent_npoints() >= wanted)
        if selected.get_select_type() == h5py.h5s.SEL_NONE:
            return True
        if selected.is_regular_hyperslab() and any(
            h5py.h5s.UNLIMITED in part for part in selected.get_regular_hyperslab()
        ):
            # The virtual dataset grows with its longest source, and HDF5 fills up the others.
            taken = _selected_within(properties.get_virtual_vspace(position), virtual_shape)
            return _selected_within(selected, source.shape) >= taken
        last = selected.get_select_bounds()[1]
    except (RuntimeError, ValueError):
        return False
    return len(last) == source.rank and all(i < n for i, n in zip(last, source.shape, strict=True))


def _selected_within(selection: Any, shape: tuple[int, ...]) -> int:
    """Count the elements of an array that a regular selection takes, which may have no end."""
    counts = []
    for start, stride, count, block, length in zip(*selection.get_regular_hyperslab(), shape, strict=True):
        room = max(0, length - start)
        steps, rest = (0, room) if count == 1 else divmod(room, stride)
        counts.append(min(count * block, steps * block + min(rest, block)))
    return math.prod(counts)
