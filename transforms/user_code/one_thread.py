"""Runs users' code one call at a time and always on the same thread, since many data libraries need that.

User code runs on the main thread if possible, and else on one dedicated thread.
"""

import contextlib
import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from transforms.user_code.shadowing import users_imports

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.05
_hosted: "list[queue.SimpleQueue[_Call[Any] | None]]" = []  # The main thread's queue, within `host`.


class Stopped(BaseException):
    """Raised in a worker thread to stop it, so that it writes nothing after the output's lock is released."""


def stop_thread(thread: int) -> None:
    """Raise Stopped in a thread. It sees that only when it returns to Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Stopped))


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def run_alone(work: Callable[[], _Result], *, prefers_main: bool = False) -> _Result:
    """Run `work` under the lock for user code. With `prefers_main`, on the main thread if it is in `host`."""
    lock = _lock_of(os.getpid())

    def locked_work() -> _Result:
        while not lock.acquire(timeout=_POLL_SECONDS):
            pass
        try:
            with users_imports():
                return work()
        finally:
            lock.release()

    if on_main_thread() or isinstance(threading.current_thread(), _SharedThread):
        return locked_work()
    call = _Call(locked_work)
    with _starting:
        inbox = _hosted[-1] if prefers_main and _hosted else _shared_thread(os.getpid()).inbox
    return call.send_to(inbox)


def host(job: Callable[[], _Result]) -> _Result:
    """Run `job` in a background thread, while the main thread executes its calls of `run_alone`."""
    if not on_main_thread():
        return job()
    inbox: queue.SimpleQueue[_Call[Any] | None] = queue.SimpleQueue()
    whole = _Call(job)

    def run_job() -> None:
        whole.run()
        inbox.put(None)

    _hosted.append(inbox)
    try:
        threading.Thread(target=run_job, daemon=True).start()
        _serve(inbox)
    finally:
        _hosted.pop()
    return whole.result()


class _Call(Generic[_Result]):
    """A call that another thread executes. If the waiting thread is interrupted, the call is too."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work = work
        self._lock, self._done = threading.Lock(), threading.Event()
        self._runner: int | None = None
        self._abandoned = False
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            try:
                with self._lock:
                    if self._abandoned:
                        raise Stopped
                    self._runner = threading.get_ident()
                self._value = self._work()
            finally:
                with self._lock:
                    self._runner = None
        except BaseException as error:
            self._error = error
            if isinstance(error, KeyboardInterrupt) and on_main_thread():
                raise
        finally:
            self._done.set()

    def result(self) -> _Result:
        if self._error:
            raise self._error
        return self._value

    def send_to(self, inbox: "queue.SimpleQueue[_Call[Any] | None]") -> _Result:
        try:
            inbox.put(self)
            while not self._done.wait(_POLL_SECONDS):  # One long wait could not be stopped.
                pass
        except BaseException:
            with self._lock:
                self._abandoned = True
                if runner := self._runner:
                    stop_thread(runner)
            if runner:
                self._done.wait()
            raise
        return self.result()


class _SharedThread(threading.Thread):
    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[_Call[Any] | None] = queue.SimpleQueue()
        super().__init__(target=_serve, args=[self.inbox], name="shardwright-user-code", daemon=True)
        self.start()


def _serve(inbox: "queue.SimpleQueue[_Call[Any] | None]") -> None:
    while call := inbox.get():
        with contextlib.suppress(Stopped):
            call.run()
        del call  # It holds a whole file's arrays.


# A forked child inherits these without the threads that belong to them, hence the process's id.
_shared_thread = functools.cache(lambda process_id: _SharedThread())
_locks: "dict[int, threading.RLock]" = {}
_starting = threading.Lock()


def _lock_of(process_id: int) -> "threading.RLock":
    return _locks.setdefault(process_id, threading.RLock())
