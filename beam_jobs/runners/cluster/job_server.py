"""Starts Beam's job server, the Java program that turns a pipeline into a Flink or Spark job.

It runs under a guard, which is this module as a program. The guard cleans up when its stdin closes, and
that happens however the launcher ends, even by kill -9.
"""

import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from beam_jobs.cluster.daemons import LOOPBACK
from beam_jobs.cluster.rest import cancel_flink_job
from beam_jobs.runners.children import start_module
from beam_jobs.runners.failures import JobError
from beam_jobs.runners.noise import hide_secrets, is_verbose

_log = logging.getLogger("shardwright")
_LOG_BYTES = 1 << 20
_SECONDS_TO_START = 240


@dataclass
class Launch:
    """Says how to start an engine's job server."""

    program: list[str]
    """The class path or jar, and its arguments."""
    properties: dict[str, object] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    flink_job: tuple[str, str] | None = None
    """The master and the name of the job to cancel at the end."""
    jars_to_send: Sequence[str] = ()
    """Left empty, the whole class path goes to the cluster."""


class JobServer:
    def __init__(self, command: Sequence[str], port: int, scratch: Path, launch: Launch) -> None:
        """Start `command`. The folder `scratch` is removed at the end."""
        self.endpoint = f"{LOOPBACK}:{port}"
        self.launch = launch
        self._port = port
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._shown = 0
        orders = json.dumps(
            {"command": list(command), "scratch": str(scratch), "flink_job": launch.flink_job}
        )
        self._guard = start_module(__name__, [orders], launch.environment, stdout=self._log)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while self._guard.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((LOOPBACK, self._port), timeout=5):
                return
            time.sleep(0.05)
        raise JobError(f"Beam's job server did not start.\n{self.log()}")

    def log(self) -> str:
        """Return the end of what the server has printed."""
        return _text(self._log_from(max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES)))

    def show_log(self) -> None:
        """Pass the server's new lines on to our own log, if the user asked for detail."""
        while is_verbose() and (lines := b"".join(self._log_from(self._shown).rpartition(b"\n")[:2])):
            self._shown += len(lines)
            for line in _text(lines).splitlines():
                _log.debug("job server: %s", line)

    def close(self) -> None:
        with self._log:
            self._guard.communicate()
            self.show_log()

    def _log_from(self, start: int) -> bytes:
        return os.pread(self._log.fileno(), _LOG_BYTES, start)


def _text(log: bytes) -> str:
    return hide_secrets(log.decode(errors="replace"))


def _guard(command: list[str], scratch: str, flink_job: tuple[str, str] | None) -> None:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)

    def stop_with_launcher() -> None:
        os.read(0, 1)
        server.terminate()
        time.sleep(10)
        server.kill()

    threading.Thread(target=stop_with_launcher, daemon=True).start()
    server.wait()
    shutil.rmtree(scratch, ignore_errors=True)
    # Only now is it certain that the server submits nothing more.
    if flink_job:
        try:
            cancel_flink_job(*flink_job)
        except OSError as error:
            print(f"warning: Flink's job {flink_job[1]} may still be running: {error}", file=sys.stderr)


if __name__ == "__main__":
    _guard(**json.loads(sys.argv[1]))
