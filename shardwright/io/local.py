"""Implements storage on local and mounted file systems, by calling the OS directly."""

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from stat import S_ISDIR
from typing import Any, BinaryIO

from shardwright.io.backend import Backend, FileInfo
from shardwright.io.ranged_file import LocalFile, fill


class LocalBackend(Backend):
    exists = staticmethod(os.path.exists)
    is_folder = staticmethod(os.path.isdir)
    list_names = staticmethod(os.listdir)
    open_ranged = staticmethod(LocalFile)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def stat(self, path: str) -> FileInfo:
        status = os.stat(path)
        if S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return tuple.__new__(FileInfo, (path, status.st_size, status.st_mtime_ns, None))  # Quicker.

    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]:
        return list(_walk(folder, depth, frozenset())) if os.path.isdir(folder) else []

    def open_stream(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read_bytes(self, path: str) -> bytes:
        with io.FileIO(path) as file:
            return file.readall()

    def gather(self, path: str, pieces: Sequence[tuple[int, memoryview]]) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for offset, view in pieces:
                fill(view, descriptor, offset, path)
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def create(self, path: str, temporary: str, *, exclusive: bool, durable: bool) -> Iterator[BinaryIO]:
        try:
            with _about(path, temporary):
                for needed in {os.path.dirname(path) or ".", os.path.dirname(temporary)}:
                    os.makedirs(needed, exist_ok=True)
                raw = _NewFile(temporary, path)
            with raw:  # After an error, what is still in the buffer is dropped.
                file = io.BufferedWriter(raw)
                yield file
                with _about(path, temporary):
                    file.flush()
                    if durable:
                        os.fsync(raw.fileno())
                    file.close()
                    (_link_exclusively if exclusive else os.replace)(temporary, path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)

    def move(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def remove_tree(self, folder: str) -> None:
        if os.path.lexists(folder):
            shutil.rmtree(folder)

    def remove_if_empty(self, folder: str) -> bool:
        try:
            os.rmdir(folder)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def sync_folder(self, folder: str) -> None:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except PermissionError:  # A folder above the output, which we may enter but not list.
            return
        try:
            with _about(folder):
                os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
                raise
        finally:
            os.close(descriptor)

    def free_bytes(self, path: str) -> int | None:
        path = os.path.realpath(path)
        while not os.path.exists(path):
            path = os.path.dirname(path)
        try:
            usage = shutil.disk_usage(path)
        except OSError:
            return None
        return usage.free if usage.total else None  # Many FUSE mounts report no size.


class _NewFile(io.FileIO):
    """Names itself in its errors, so that a full disk is not taken for a fault of the file being read."""

    def __init__(self, temporary: str, path: str) -> None:
        super().__init__(temporary, "xb")
        self._path = path

    def write(self, data: Any) -> int:
        with _about(self._path):
            return super().write(data)


@contextlib.contextmanager
def _about(path: str, temporary: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename, error.filename2 = path, None
        raise


def _link_exclusively(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if os.path.exists(target) and os.path.samefile(source, target):
            return  # NFS made the link, lost its reply, and failed when it was asked again.
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # No hard links here (exFAT, many FUSE mounts): the caller's lock has to be enough.
        if os.path.exists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.replace(source, target)


def _walk(folder: str, depth: int | None, ancestors: frozenset[tuple[int, int]]) -> Iterator[FileInfo]:
    status = os.stat(folder)
    identity = (status.st_dev, status.st_ino)
    if identity in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if entry.is_file():
                    status = entry.stat()
                    yield tuple.__new__(
                        FileInfo, (entry.path, status.st_size, status.st_mtime_ns, None)
                    )  # Quicker.
                elif entry.is_dir():
                    if depth != 1:
                        yield from _walk(entry.path, depth and depth - 1, ancestors | {identity})
                elif entry.is_symlink():  # Listed, so that whoever opens it reports the broken link.
                    yield FileInfo(entry.path, 0, 0)
            except FileNotFoundError:  # Deleted since it was listed.
                continue
