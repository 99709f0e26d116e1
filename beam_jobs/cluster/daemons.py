"""Keeps a local cluster's processes. They outlive the command that starts them, so a folder records them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shardwright.errors import ShardwrightError

LOOPBACK = "127.0.0.1"
_SECONDS_TO_START = 240
_SECONDS_TO_STOP = 15


def free_port(wanted: int = 0) -> int:
    """Return `wanted` if it is free, or any free port for 0."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, wanted))
        except (OSError, OverflowError) as refusal:
            raise ShardwrightError(
                f"port {wanted} cannot be used ({refusal}). Choose another, or 0 for any that is free."
            ) from None
        return int(probe.getsockname()[1])


class Daemons:
    """Starts and stops named processes, each leading a process group that holds whatever it starts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        self._record = folder / "processes.json"
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def running(self) -> dict[str, int]:
        """Return live process ids by name. The start time tells a process from a later one with its id."""
        recorded = self._recorded().items()
        return {name: pid for name, (pid, started) in recorded if started and _start_time(pid) == started}

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        with open(self.folder / f"{name}.log", "wb") as log:
            child = self._children[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.scratch,
                env={**os.environ, **environment},
                start_new_session=True,
            )
        self._record.write_text(json.dumps({**self._recorded(), name: (child.pid, _start_time(child.pid))}))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Wait for `ready`, which may raise OSError while nothing answers."""
        deadline = time.monotonic() + _SECONDS_TO_START
        while time.monotonic() < deadline:
            for name, child in self._children.items():
                if child.poll() is not None:
                    raise ShardwrightError(f"{name} stopped as it started. See {self.folder / name}.log")
            with suppress(OSError):
                if ready():
                    return
            time.sleep(0.25)
        raise ShardwrightError(f"the cluster did not start in time. See the logs in {self.folder}")

    def stop(self) -> bool:
        """Stop them all and keep their logs. False if none was running."""
        running = self.running()
        for stop in (signal.SIGTERM, signal.SIGKILL):
            for pid in running.values():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, stop)
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while self.running() and time.monotonic() < deadline:
                time.sleep(0.1)
        if self._record.exists():
            shutil.rmtree(self.scratch, ignore_errors=True)
            self._record.unlink()
        return bool(running)

    def _recorded(self) -> dict[str, tuple[int, str]]:
        return dict(json.loads(self._record.read_text())) if self._record.exists() else {}


def _start_time(pid: int) -> str:
    """Return when a live process started, or an empty text."""
    with suppress(FileNotFoundError, ProcessLookupError):
        # Ticks since boot, so that setting the clock changes nothing.
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return "" if state == "Z" else fields[18]
    if Path("/proc/self").exists():
        return ""
    asked = subprocess.run(["ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, text=True)
    return asked.stdout.strip()
