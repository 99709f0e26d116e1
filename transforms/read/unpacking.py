"""Copies members out of an archive for a user's loader, which opens paths by itself."""

import contextlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence

from shardwright.io import storage


@contextlib.contextmanager
def unpacked(paths: Sequence[str], scratch: str | None) -> Iterator[list[str]]:
    """Yield the paths, with a copy of the same name in place of each member. The copies are removed after.

    They lie in `scratch` if that is a local folder, and else in the worker's temporary folder.
    """
    if not any(map(storage.is_in_archive, paths)):
        yield list(paths)
        return
    if local := scratch and not storage.is_remote(scratch) and scratch:
        os.makedirs(local, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=local or None) as folder:
        yield [
            _copy(path, f"{folder}/{n}") if storage.is_in_archive(path) else path
            for n, path in enumerate(paths)
        ]


def _copy(path: str, folder: str) -> str:
    copy = f"{folder}/{posixpath.basename(path)}"
    for member in [file.path for file in storage.list_files(path)] if storage.is_folder(path) else [path]:
        with (
            storage.open_stream(member) as stream,
            storage.create(copy + member[len(path) :], durable=False) as file,
        ):
            shutil.copyfileobj(stream, file)
    return copy
