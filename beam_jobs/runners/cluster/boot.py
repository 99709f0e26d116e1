"""`shardwright-worker`: the program that Flink and Spark start for each Python worker, without Docker."""

import argparse
import os
import threading
import time
import traceback
from typing import NoReturn

from beam_jobs.runners.children import bypass_proxy_for_loopback
from beam_jobs.runners.noise import quiet_beam


@bypass_proxy_for_loopback()
def main() -> NoReturn:
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    # Before --help is answered, so that asking for it tests the installation.
    with quiet_beam():
        from transforms.core.beam_internals import serve_cluster

    parser = argparse.ArgumentParser(prog="shardwright-worker", description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True, metavar="HOST:PORT")
    arguments, _ = parser.parse_known_args()
    # A normal exit would wait for threads that are in the middle of a shard.
    try:
        serve_cluster(arguments.id, arguments.provision_endpoint)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _exit_with_parent(parent: int) -> None:
    """Exit when the JVM dies. The cluster gives its work to another, so this one must not go on writing."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
