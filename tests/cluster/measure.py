"""The figures of docs/clusters.md. Too slow for CI, and needs 6 GiB of disk:

python -m tests.cluster.measure [FOLDER]
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from beam_jobs.cluster.rest import request_json
from benchmarks.inputs import tiny_files_and_one
from tests.cluster.support import COMMAND, Cluster, tile_job, write_recipe


def write_two_gibibytes(folder):
    (folder / "raw").mkdir(parents=True)
    for number in range(8):
        with h5py.File(folder / f"raw/{number}.h5", "w") as file:
            file["x"] = np.random.default_rng(number).integers(0, 999, (512, 512, 512), dtype=np.int16)
    return write_recipe(folder, source={"path": "raw"}, explode={"tiles": [128, 128, 128]})


def write_many_files(folder):
    (folder / "raw").mkdir(parents=True)
    tiny_files_and_one(folder / "raw", np.random.default_rng(0), 99_999)
    return write_recipe(folder, source={"path": "raw"}, weights={"label": "y"})


def timed(recipe, out, flags):
    """Seconds for the whole command, and a digest of its shards."""
    began = time.monotonic()
    subprocess.run([*COMMAND, "convert", recipe, "-o", out, *flags], check=True, stdout=subprocess.DEVNULL)
    seconds, digest = time.monotonic() - began, hashlib.sha256()
    for shard in sorted(out.glob("*.tfrecord*")):
        digest.update(shard.read_bytes())
    shutil.rmtree(out)
    return round(seconds, 1), digest.hexdigest()[:12]


def mebibytes(cluster, metric):
    """The most in any TaskManager. Flink answers from a cache, which the first request refreshes."""
    url = f"{cluster.page}/taskmanagers/metrics?get=Status.JVM.Memory.{metric}&agg=max"
    request_json(url)
    time.sleep(2)
    return round(request_json(url)[0]["max"] / 2**20)


def main(folder):
    large, small = write_two_gibibytes(folder / "large"), tile_job(folder / "small")
    print("2 GiB, DirectRunner:", *timed(large, folder / "out", []), flush=True)
    many = write_many_files(folder / "many")
    print("100,000 files, DirectRunner:", *timed(many, folder / "out", []), flush=True)
    cluster = Cluster.start("flink", folder)
    try:
        print("2 GiB, Flink:", *timed(large, folder / "out", cluster.flags), flush=True)
        print("100,000 files, Flink:", *timed(many, folder / "out", cluster.flags), flush=True)
        print("heap:", mebibytes(cluster, "Heap.Max"), "MiB")
        for number in range(1, 11):
            result = timed(small, folder / "out", cluster.flags)
            print(f"job {number}:", *result, "metaspace", mebibytes(cluster, "Metaspace.Used"), flush=True)
    finally:
        cluster.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        main(Path(scratch))
