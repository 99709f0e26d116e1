"""Names a part of a file that counts as a source, such as an HDF5 group or a list in a JSON file."""

from shardwright.io import storage

GROUP_MARK = "#/"  # As in demos.hdf5#/data/demo_0.


def file_and_group(path: str) -> tuple[str, str | None]:
    """Separate a source's path into the file, and the group if it names one."""
    file = path
    while GROUP_MARK in file:  # A folder may be named C#, so only the storage can tell.
        file = file.rpartition(GROUP_MARK)[0]
        if storage.exists(file) and not storage.is_folder(file) and not storage.exists(path):
            return file, path[len(file) + len(GROUP_MARK) :]
    return path, None
