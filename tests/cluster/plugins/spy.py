"""A Beam plugin for workers: notes which process writes, and holds it in mid-shard on request."""

import os
import time
from pathlib import Path

from beam_jobs.runners.cluster.beam_internals import worker_experiments
from transforms.write.shard_writer import ShardWriter

(FOLDER,) = (Path(item.removeprefix("spy=")) for item in worker_experiments() if item.startswith("spy="))
write = ShardWriter.write


def write_and_tell(*arguments):
    write(*arguments)
    (FOLDER / f"writer-{os.getpid()}-{os.getpgid(0)}").touch()
    while (FOLDER / "hold").exists():
        time.sleep(0.05)


ShardWriter.write = write_and_tell
