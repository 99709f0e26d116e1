"""Runs as a worker process of DirectRunner: it takes bundles from a pipe until the launcher goes away."""

import os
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
    from transforms.core.beam_internals import BundleRunner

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


def _exit_with_launcher() -> None:
    """Exit when stdin closes. The launcher holds its other end, so that happens however the launcher ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    own_process.claim()
    with quiet_beam(), suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), sys.argv[2:])
