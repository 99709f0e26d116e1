"""`shardwright-worker` is the program that Flink and Spark start for each Python worker, without Docker."""

import argparse
import importlib
import os
import sys
import threading
import time
import traceback
from typing import NoReturn

from beam_jobs.runners.children import bypass_proxy_for_loopback
from beam_jobs.runners.cluster.fork_server import run_in_fork
from beam_jobs.runners.noise import quiet_beam

# What every job's workers would import. None of them may start a thread that a fork would miss.
_PRELOADED = (
    "beam_jobs.runners.cluster.beam_internals",
    "transforms.read.transform",
    "transforms.write.transform",
)


@bypass_proxy_for_loopback()
def main() -> NoReturn:
    parent = os.getppid()
    if {"-h", "--help"}.intersection(sys.argv):
        _preload()  # So that asking for help tests the installation.
    parser = argparse.ArgumentParser(prog="shardwright-worker", description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True, metavar="HOST:PORT")
    arguments, _ = parser.parse_known_args()
    job = [arguments.id, arguments.provision_endpoint]
    threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
    # A normal exit would wait for threads that are in the middle of a shard.
    os._exit(run_in_fork(_work, job, _preload) if sys.platform == "linux" else _work(*job))


def _preload() -> None:
    with quiet_beam():
        for module in _PRELOADED:
            importlib.import_module(module)


def _work(worker_id: str, provision_endpoint: str) -> int:
    from beam_jobs.runners.cluster.beam_internals import serve_cluster

    try:
        serve_cluster(worker_id, provision_endpoint)
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _exit_with_parent(parent: int) -> None:
    """Exit when the JVM dies. The cluster gives its work to another, so this one must not go on writing."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
