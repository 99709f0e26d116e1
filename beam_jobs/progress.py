"""Shows a job's progress. It is read off the staging folder, so it works the same on every runner."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from beam_jobs.cluster.status import Status, watched_status
from beam_jobs.wording import counted
from shardwright.errors import size_text
from shardwright.format.manifest import from_json
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.results import Plan, collect
from transforms.write.run_task import Receipt

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
# Polling is kept to this share of the time, however many shards there are.
_SHARE_OF_TIME = 0.02

_log = logging.getLogger("shardwright")

# Takes a line of text, and the share of the work that is done if that is known.
_Show = Callable[[str, float | None], None]


@contextlib.contextmanager
def watching(job: Job, files: int) -> Iterator[None]:
    """Show a live bar on a terminal, and otherwise log a plain line now and then."""
    if job.staging is None or not _log.isEnabledFor(logging.INFO):
        yield
        return
    ended = threading.Event()
    with watched_status() as status:
        watcher = threading.Thread(target=_watch, args=(_Progress(job, files, status), ended), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


def _watch(progress: "_Progress", ended: threading.Event) -> None:
    on_terminal = sys.stderr.isatty() and not _log.isEnabledFor(logging.DEBUG)
    pause = _TERMINAL_SECONDS if on_terminal else _LOG_SECONDS
    if ended.wait(pause):
        return
    with _bar() if on_terminal else contextlib.nullcontext(lambda line, _: _log.info("%s", line)) as show:
        while True:
            began = time.monotonic()
            with contextlib.suppress(OSError, ValueError):  # The job moves files as we look.
                show(*progress.poll())
            if ended.wait(max(pause, (time.monotonic() - began) / _SHARE_OF_TIME)):
                return


@contextlib.contextmanager
def _bar() -> Iterator[_Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(24), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, soft_wrap=True)  # A URL stays on one line.
    handlers = [h for h in _log.handlers if isinstance(h, logging.StreamHandler) and h.stream is sys.stderr]
    with (
        contextlib.ExitStack() as undo,
        Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar,
    ):
        for handler in handlers:  # Rich has replaced sys.stderr with a stream that prints above the bar.
            undo.callback(handler.setStream, handler.stream)
            handler.setStream(sys.stderr)
        task = bar.add_task("", total=None)
        yield lambda line, share: bar.update(
            task, description=line, completed=share, total=None if share is None else 1
        )


class _Progress:
    def __init__(self, job: Job, files: int, status: Status) -> None:
        assert job.staging is not None and job.scratch is not None
        self._staging, self._scratch, self._files = job.staging.path, job.scratch, files
        self._status = status
        self._plan: Plan | None = None
        self._began = time.time()
        self._finished: dict[str, tuple[int, int]] = {}  # Samples and bytes, by receipt.

    def poll(self) -> tuple[str, float | None]:
        line, share = self._work_done()
        if waiting := self._status.waiting:
            return waiting if share is None else f"{line.partition(', ')[0]}; {waiting}", share
        return line, share

    def _work_done(self) -> tuple[str, float | None]:
        if self._plan is None:
            try:
                self._plan = collect(self._scratch, Plan)
            except FileNotFoundError:
                self._began = time.time()
                return f"reading {counted(self._files, 'file')}", None
        total = sum(split.samples for split in self._plan.splits.values())
        samples, size, fresh = self._written()
        line = f"{min(samples, total):,} of {counted(total, 'sample')}"
        if fresh:
            rate = fresh / max(time.time() - self._began, 0.1)
            line += f", {size_text(rate)}/s"
            if 0 < samples < total:
                line += f", {timedelta(seconds=round((total - samples) * size / samples / rate))} left"
        return line, min(1, samples / max(1, total))

    def _written(self) -> tuple[int, int, int]:
        """Count samples and bytes in staging, and the bytes of this run. Open shards are estimated."""
        assert self._plan is not None
        open_bytes = fresh = 0
        for file in storage.list_files(self._staging, depth=1):
            if file.path.endswith(".receipt") and file.path not in self._finished:
                shard = from_json(storage.read_bytes(file.path), Receipt).shard
                self._finished[file.path] = shard.records, shard.bytes
            open_bytes += file.size if file.path.endswith(".tmp") else 0
            fresh += file.size if file.mtime_ns / 1e9 >= self._began - 1 else 0
        samples, size = (sum(done[column] for done in self._finished.values()) for column in (0, 1))
        splits = self._plan.splits.values()
        per_sample = (
            size / samples
            if samples
            else sum(s.most_bytes for s in splits) / max(1, sum(s.samples for s in splits))
        )
        return samples + int(open_bytes / max(1, per_sample)), size + open_bytes, fresh
