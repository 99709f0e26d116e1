"""Runs one command, and measures its time and the memory of its whole process tree."""

import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.025
_SAMPLES_PER_LISTING = 8
_RESERVE_BYTES = 1 << 30


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    tree_bytes: int
    process_bytes: int  # The most that any one process held.
    own_seconds: float | None = None  # What the command printed as `seconds=N`: its time without imports.


class Failed(Exception):
    """A contender that did not finish, or wrote the wrong samples."""


def measure(command: Sequence[str], *, sync: Path | None = None) -> Run:
    """With `sync`, the time includes flushing that folder to disk."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
        try:
            tree_bytes, process_bytes = _watch(child.pid)
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if sync and not child.returncode:
            _sync(sync)
        seconds = time.perf_counter() - start
        log.seek(0)
        printed = log.read()
    if child.returncode:
        raise Failed(f"exit code {child.returncode}: {printed[-1000:].strip()}")
    own = re.search(r"^seconds=(\S+)$", printed, re.MULTILINE)
    return Run(seconds, usage.ru_utime + usage.ru_stime, tree_bytes, process_bytes, own and float(own[1]))


def _watch(pid: int) -> tuple[int, int]:
    """Returns the peaks the moment the process ends."""
    ended = os.pidfd_open(pid)
    pids, tree_bytes, process_bytes, samples = [pid], 0, 0, 0
    try:
        while not select.select([ended], [], [], _SAMPLE_SECONDS)[0]:
            samples += 1
            if samples % _SAMPLES_PER_LISTING == 0:
                pids = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
                if psutil.virtual_memory().available < _RESERVE_BYTES:
                    raise Failed(f"stopped at {tree_bytes >> 20:,} MiB, as the machine ran out of memory")
            sizes = [_resident_bytes(member) for member in pids]
            tree_bytes, process_bytes = max(tree_bytes, sum(sizes)), max(process_bytes, *sizes)
    finally:
        os.close(ended)
    return tree_bytes, process_bytes


def _resident_bytes(pid: int) -> int:
    """Leaves out RssShmem, which is where mapped tmpfs files show."""
    with suppress(FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        return 1024 * sum(map(int, re.findall(rb"Rss(?:Anon|File):\s+(\d+)", status)))
    return 0


def _sync(folder: Path) -> None:
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
