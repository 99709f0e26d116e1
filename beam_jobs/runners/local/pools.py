"""Runs bundles on threads or processes of this machine. Closing a pool stops it in mid-work."""

import queue
import signal
import threading
import time
from collections.abc import Sequence
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from beam_jobs.runners.children import start_module
from beam_jobs.runners.failures import LOST_WORKER_ADVICE, JobError
from shardwright.errors import ShardwrightError
from transforms.user_code.one_thread import Stopped, stop_thread

if TYPE_CHECKING:
    from beam_jobs.runners.beam_internals import Bundle

_SECONDS_TO_STOP = 2
_CRASH_ADVICE = "Call the function on that file by itself to see why. Finished shards are kept."


class Threads:
    """Runs each bundle on the thread that the engine brings it on."""

    def __init__(self) -> None:
        self._busy: set[int] = set()
        self._lock = threading.Lock()
        self._closed, self._deadline = False, 0.0

    def run(self, bundle: "Bundle") -> Any:
        me = threading.get_ident()
        try:
            with self._lock:
                if self._closed:
                    raise Stopped
                self._busy.add(me)
            return bundle.run_here()
        finally:
            with self._lock:
                self._busy.discard(me)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed, self._deadline = True, time.monotonic() + _SECONDS_TO_STOP
                for thread in self._busy:
                    stop_thread(thread)
        # A thread sees the exception only when it returns to Python code.
        while self._busy and time.monotonic() < self._deadline:
            time.sleep(0.01)


class Processes:
    """Runs bundles in worker processes behind pipes. They open no port, and end when the launcher does."""

    def __init__(self, count: int, beam_args: Sequence[str], *, fork: bool = False) -> None:
        self._workers = [_Worker(beam_args, fork) for _ in range(count)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # The last one used has most imported.
        for worker in self._workers:
            self._idle.put(worker)

    def run(self, bundle: "Bundle") -> Any:
        worker = self._idle.get()
        try:
            return worker.run(bundle)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()


class _Fork:
    """Runs a worker in a copy of this process, which has Beam loaded. It is used like a Popen."""

    stdin = None

    def __init__(self, pipe: Connection, beam_args: Sequence[str]) -> None:
        from beam_jobs.runners.local.worker import serve_in_fork

        self._process = get_context("fork").Process(target=serve_in_fork, args=(pipe, list(beam_args)))
        self._process.start()
        self._waiting = threading.Lock()
        self.kill = self._process.kill

    def wait(self) -> int:
        with self._waiting:
            self._process.join()
            return self._process.exitcode or 0


class _Worker:
    def __init__(self, beam_args: Sequence[str], fork: bool) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), *beam_args]
            self._process = (
                _Fork(theirs, beam_args)
                if fork
                else start_module("beam_jobs.runners.local.worker", arguments, {}, pass_fds=[theirs.fileno()])
            )

    def run(self, bundle: "Bundle") -> Any:
        activity = ""
        try:
            self._pipe.send(bundle.pack())
            while True:
                kind, *content = self._pipe.recv()
                if kind == "done":
                    return bundle.unpack(*content)
                if kind == "failed":
                    raise JobError(*content)
                if kind == "activity":
                    activity = content[0]
                else:
                    self._pipe.send(bundle.read_state(*content))
        except (EOFError, ConnectionError) as lost:
            code = self._process.wait()
            how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            when = f" while {activity}" if activity else ""
            advice = _CRASH_ADVICE if activity and code != -signal.SIGKILL else LOST_WORKER_ADVICE
            raise ShardwrightError(f"a worker process died ({how}){when}. {advice}") from lost

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()
