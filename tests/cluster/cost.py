"""Measures the CPU that a small job costs on the local cluster and on a stock Flink. Needs root:

python -m tests.cluster.cost [VERSION]
"""

import contextlib
import ctypes
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from beam_jobs.cluster.programs import FLINK_VERSION
from tests.cluster.hosts import stock_flink
from tests.cluster.support import COMMAND, Cluster, shards, tile_job

_PR_SET_CHILD_SUBREAPER = 36


def seconds_by_program():
    """CPU seconds of all that this process has started. A process that has ended counts for its parent."""
    me = psutil.Process()
    seconds = Counter(launcher=sum(me.cpu_times()[2:4]))
    for process in me.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds["flink" if process.name() == "java" else "workers"] += sum(times[:2])
            seconds["workers"] += sum(times[2:4])
    return seconds


def measure(name, command_for, folder):
    for job in ("first", "second"):
        before = seconds_by_program()
        subprocess.run(command_for(folder / f"{name}-{job}"), check=True, stdout=subprocess.DEVNULL)
        spent = seconds_by_program() - before
        parts = ", ".join(f"{program} {seconds:.1f}" for program, seconds in sorted(spent.items()))
        print(f"{name} cluster, {job} job: {spent.total():.1f} CPU s ({parts})", flush=True)


def main(folder, version):
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # So that no orphan escapes the count.
    data = folder / "data"
    convert = [*COMMAND, "convert", tile_job(data), "-o"]
    cluster = Cluster.start("flink", folder)
    try:
        measure("local", lambda out: [*convert, out, *cluster.flags], data)
    finally:
        cluster.stop()
    with stock_flink(version, folder / "hosts", data) as hosts:
        measure("stock", lambda out: hosts.on("launcher", *convert, out, *hosts.flags), data)
    assert shards(data / "stock-first") == shards(data / "local-first")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1] if sys.argv[1:] else FLINK_VERSION)
