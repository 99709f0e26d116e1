"""Reads HDF5 files, and what is built on them: netCDF-4, MATLAB 7.3 and pandas' stores.

`walk` lists a file's datasets with h5py, or `headers` does from memory, and the result is a `catalog`.
`source` then reads by that catalog: contiguous and gzip data directly (`chunks`), the rest through `library`.
"""

import contextlib

from shardwright.io import storage
from transforms.sources.api import Format


def list_groups(path: str, depth: int, allowed_folders: tuple[str, ...] = ()) -> list[str]:
    """List the groups that lie `depth` names below a file's root, such as `data/demo_0` for 2.

    Links may lead into the file's own folder and the allowed ones.
    """
    from transforms.sources.hdf5.library import Library
    from transforms.sources.hdf5.walk import groups_at

    with contextlib.closing(Library()) as library:
        return groups_at(library, path, depth, (storage.parent(path), *allowed_folders))


def _hash_group(path: str, group: str) -> str:
    from transforms.sources.hdf5.groups import group_fingerprint

    return group_fingerprint(path, group)


FORMAT = Format(
    open="transforms.sources.hdf5.source:open_source",
    suffixes=(".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".mat", ".nxs"),
    signatures=(b"\x89HDF\r\n\x1a\n",),
    offsets=(0, 512, 1024, 2048, 4096),  # A block of the user's own may come first, as in MATLAB files.
    sorts_fields=True,
    has_conventions=True,
    list_groups=lambda path, depth, options: list_groups(path, depth, options.allowed_folders),
    hash_group=_hash_group,
)
