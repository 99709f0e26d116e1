"""Runs as a worker process of DirectRunner: it takes bundles from a pipe until the launcher goes away."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from beam_jobs.runners.local import own_process
from beam_jobs.runners.noise import quiet_beam
from transforms.core import crashes


def serve(pipe: Connection, beam_args: list[str]) -> None:
    own_process.prepare_for_local_job()
    from beam_jobs.runners.beam_internals import BundleRunner

    def read_state(key: bytes, token: bytes | None) -> tuple[bytes, bytes | None]:
        pipe.send(("state", key, token))
        data, next_token = pipe.recv()
        return data, next_token

    crashes.report_to(lambda activity: pipe.send(("activity", activity)))
    runner = BundleRunner(beam_args, read_state)
    while True:
        bundle = pipe.recv()
        try:
            pipe.send(("done", *runner.run(bundle)))
        except Exception:
            pipe.send(("failed", traceback.format_exc()))


def serve_in_fork(pipe: Connection, beam_args: list[str]) -> None:
    os.setsid()  # Ctrl-C is the launcher's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    launcher = multiprocessing.parent_process()
    assert launcher is not None
    _serve_while_open(launcher.sentinel, pipe, beam_args)


def _serve_while_open(lifeline: int, pipe: Connection, beam_args: list[str]) -> None:
    threading.Thread(target=_exit_with_launcher, args=[lifeline], daemon=True).start()
    own_process.claim()
    with quiet_beam(), suppress(EOFError, ConnectionError):
        serve(pipe, beam_args)


def _exit_with_launcher(lifeline: int) -> None:
    """Exit when a pipe closes. The launcher holds its other end, so that happens however that ends."""
    os.read(lifeline, 1)
    os._exit(1)


if __name__ == "__main__":
    _serve_while_open(0, Connection(int(sys.argv[1])), sys.argv[2:])
