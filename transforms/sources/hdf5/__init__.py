"""Reads HDF5 files, and what is built on them: netCDF-4, MATLAB 7.3 and pandas' stores."""

import contextlib

from shardwright.io import storage


def list_groups(path: str, depth: int, allowed_folders: tuple[str, ...] = ()) -> list[str]:
    """List the groups that lie `depth` names below a file's root, such as `data/demo_0` for 2.

    Links may lead into the file's own folder and the allowed ones.
    """
    from transforms.sources.hdf5.library import Library
    from transforms.sources.hdf5.walk import groups_at

    with contextlib.closing(Library()) as library:
        return groups_at(library, path, depth, (storage.parent(path), *allowed_folders))
