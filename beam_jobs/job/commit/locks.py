"""Lets one run write at a time, by an OS lock locally and an expiring lease on object stores and HDFS.

Neither needs removing by hand after a crash. They save wasted work; what keeps a dataset whole even
when a lock is lost is that a version's manifest can be created only once.
"""

import contextlib
import errno
import fcntl
import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardwright.errors import OutputBusyError
from shardwright.format.folder import Folder
from shardwright.io import storage

LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 4
_POLL_SECONDS = 0.1

_log = logging.getLogger("shardwright")

# Raises OutputBusyError if the lock has been lost.
Check = Callable[[], None]


@contextlib.contextmanager
def hold(folder: Folder, name: str, *, wait: bool = False) -> Iterator[Check]:
    """Hold the named lock of a dataset. Unless told to wait, raise OutputBusyError if it is taken."""
    lock = _lease if storage.is_remote(folder.bookkeeping) else _os_lock
    with contextlib.ExitStack() as held:
        while True:
            try:
                check = held.enter_context(lock(folder, storage.join(folder.bookkeeping, f"{name}.lock")))
                break
            except OutputBusyError:
                if not wait:
                    raise
                time.sleep(_POLL_SECONDS * random.uniform(0.5, 1.5))  # Rivals must not stay in step.
        yield check


def run_lock(task: int | None) -> str:
    """Name the lock that guards `Folder.staging(task)`."""
    return "run" if task is None else f"run-{task}"


def _busy(folder: Folder, detail: str = "") -> OutputBusyError:
    return OutputBusyError(
        f"{folder.root}: another run is writing here{detail}. Try again when it has ended."
    )


@contextlib.contextmanager
def _os_lock(folder: Folder, path: str) -> Iterator[Check]:
    existing = folder.bookkeeping
    while not os.path.exists(existing):
        existing = storage.parent(existing)
    descriptor = _lock_file(folder, path)
    try:
        yield lambda: None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
        os.close(descriptor)
        # A first run that failed leaves no trace, not even its folder.
        storage.remove_empty_folders(folder.bookkeeping, up_to=existing)


def _lock_file(folder: Folder, path: str) -> int:
    while True:
        # The last holder removes the file, and maybe its folder, so either can vanish at any point.
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
            os.makedirs(folder.bookkeeping, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            cleanup.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _busy(folder) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                    raise
                _log.warning("%s: this file system has no locks, so runs must not overlap.", folder.root)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                cleanup.pop_all()
                return descriptor
        if not os.path.isdir(storage.parent(folder.bookkeeping)) and os.path.lexists(folder.root):
            raise FileNotFoundError(errno.ENOENT, "this link leads nowhere", folder.root)


@contextlib.contextmanager
def _lease(folder: Folder, path: str) -> Iterator[Check]:
    lease = _Lease(folder, path)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with contextlib.suppress(OSError, OutputBusyError):  # `check` decides before the commit.
                lease.renew()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        lease.take()
        yield lease.check
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(OSError):
            lease.release()


class _Lease:
    """Holds a lock as a numbered file, created by a conditional write. The highest number wins."""

    def __init__(self, folder: Folder, path: str) -> None:
        self._folder, self._path = folder, path
        self._holder = uuid.uuid4().hex  # Numbers are used again once all leases are gone.
        self._own = ""

    def take(self) -> None:
        leases = self._files()
        if leases and (left := _seconds_left(leases[-1])) > 0:
            raise _busy(self._folder, f" (if it has died, its lease ends in {left:.0f} s)")
        self._own = storage.join(self._path, str(int(os.path.basename(leases[-1])) + 1 if leases else 1))
        with contextlib.suppress(FileExistsError):  # A rival's, or ours from a request that was sent twice.
            storage.write_bytes(self._own, self._claim(), exclusive=True)
        # A rival that listed the leases at another moment has another number. Then at most one goes on.
        others = [file for file in self._files() if file != self._own]
        if not self._is_own() or any(_seconds_left(file) > 0 for file in others):
            raise _busy(self._folder)
        for file in others:
            storage.remove(file)

    def check(self) -> None:
        if self._files()[-1:] != [self._own] or not self._is_own():
            raise _busy(self._folder, " and has taken over, since this one's lease ran out")

    def renew(self) -> None:
        self.check()
        storage.write_bytes(self._own, self._claim())

    def release(self) -> None:
        if self._own and self._is_own():
            storage.remove(self._own)
            storage.remove_empty_folders(self._path, up_to=storage.parent(self._folder.bookkeeping))

    def _files(self) -> list[str]:
        numbers = sorted(int(name) for name in storage.list_names(self._path) if name.isdecimal())
        return [storage.join(self._path, str(number)) for number in numbers]

    def _is_own(self) -> bool:
        return _read_claim(self._own).get("holder") == self._holder

    def _claim(self) -> bytes:
        ends = time.time() + LEASE_SECONDS
        return json.dumps(
            {"holder": self._holder, "ends": ends, "machine": _machine(), "pid": os.getpid()}
        ).encode()


def _read_claim(path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(storage.read_bytes(path)))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _seconds_left(path: str) -> float:
    claim = _read_claim(path)
    if claim.get("machine") == _machine() and not _is_alive(claim["pid"]):
        return 0
    return float(claim.get("ends", 0)) - time.time()


def _is_alive(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # Another user's.
        pass
    return True


def _machine() -> str:
    """Identify this machine. Two processes get the same text only if each can see whether the other lives."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
