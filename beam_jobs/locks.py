"""One run at a time: an OS lock locally, and an expiring lease on object stores.

Neither needs removing by hand after a crash. They save wasted work; what keeps a dataset whole even
when a lock is lost is that a version's manifest can be created only once.
"""

import contextlib
import errno
import fcntl
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from shardwright import storage
from shardwright.errors import OutputBusyError
from shardwright.folder import Folder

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
                time.sleep(_POLL_SECONDS)
        yield check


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
    """Leases are numbered files, each created by a conditional write. The highest number holds."""

    def numbers() -> list[int]:
        return sorted(int(name) for name in storage.list_names(path) if name.isdigit())

    def lease(number: int) -> str:
        return storage.join(path, str(number))

    def check() -> None:
        if numbers()[-1:] != [own]:
            raise _busy(folder, " and has taken over, since this one's lease ran out")

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with contextlib.suppress(OSError, OutputBusyError):  # `check` decides before the commit.
                check()
                storage.write_bytes(lease(own), _claim())

    earlier = numbers()
    own = earlier[-1] + 1 if earlier else 1
    if earlier and (left := _seconds_left(lease(earlier[-1]))) > 0:
        raise _busy(folder, f" (if it has died, its lease ends in {left:.0f} s)")
    try:
        storage.write_bytes(lease(own), _claim(), exclusive=True)
    except FileExistsError:
        raise _busy(folder) from None
    released = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        # A rival that listed the leases at another moment has another number. Then at most one goes on.
        others = [number for number in numbers() if number != own]
        if any(_seconds_left(lease(number)) > 0 for number in others):
            raise _busy(folder)
        for number in others:
            storage.remove(lease(number))
        yield check
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(OSError):
            storage.remove(lease(own))


def _claim() -> bytes:
    return json.dumps(
        {"ends": time.time() + LEASE_SECONDS, "machine": _machine(), "pid": os.getpid()}
    ).encode()


def _seconds_left(path: str) -> float:
    try:
        claim = json.loads(storage.read_bytes(path))
        if claim["machine"] == _machine():
            with contextlib.suppress(PermissionError):
                os.kill(claim["pid"], 0)
        return float(claim["ends"]) - time.time()
    except (FileNotFoundError, ProcessLookupError, ValueError, KeyError):
        return 0


def _machine() -> str:
    """Equal for two processes only if each can see whether the other is alive."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
