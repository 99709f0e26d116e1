"""Kill real runs with SIGKILL at random moments, and check that no sample is ever lost or doubled.

    nice python -m tests.beam_jobs.job.kill_at_random [--kills 50] [--seed 0]

Each run is forked from this process once Beam is loaded, so that the kills land in its work, not its imports.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import Counter

import psutil

from beam_jobs.runners.noise import quiet_beam
from shardwright.format.folder import Folder
from tests.beam_jobs.job.nightly import (
    Nightly,
    comparable,
    ids_of,
    litter,
    snapshot_of,
    succeed,
    write_source,
)

FLAGS = ["--label=y", "--split=train=0.7,test=0.3", "--samples-per-shard=2", "--overwrite", "--workers=2"]
KILLS_PER_CHANGE = 4


def start(job, **places):
    process = multiprocessing.get_context("fork").Process(target=job.run, kwargs=places)
    process.start()
    return process


def finish(job, **places):
    """Returns the run's CPU seconds."""
    before = sum(os.times()[2:4])
    process = start(job, **places)
    process.join()
    assert process.exitcode == 0
    return sum(os.times()[2:4]) - before


def kill_a_run(job, rng, seconds):
    """Whether the run was killed before it ended. Moments are in CPU time, which a busy machine leaves alone.

    Writing and committing are a small part of so short a run, so two thirds of the kills wait for those.
    """
    staging = job.out / "_shardwright" / "staging"
    sign, delay = rng.choice([(None, seconds), ("*.receipt", seconds / 10), ("*.unplaced", 0.004)])
    signs = set(staging.glob(sign)) if sign else set()
    process = start(job)
    while sign and process.is_alive() and set(staging.glob(sign)) <= signs:
        time.sleep(0.001)
    if process.is_alive():
        watched = psutil.Process(process.pid)
        moment = sum(watched.cpu_times()[:2]) + rng.uniform(0, delay)
        time.sleep(rng.uniform(0, 0.004))
        while delay > 0.01 and process.is_alive() and sum(watched.cpu_times()[:2]) < moment:
            time.sleep(0.002)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return process.exitcode == -9


def stage_of(job, committed):
    staging = job.out / "_shardwright" / "staging"
    if committed:
        return "after the commit, while placing" if any(staging.glob("*.unplaced")) else "while tidying"
    if any(staging.glob("*.unplaced")):
        return "just before the commit"
    return "with some shards finished" if any(staging.glob("*.receipt")) else "before any shard"


def one_dataset(job, rng, stages):
    """A first run, an append and an overwrite. Beside each is the same run, undisturbed."""
    sources, old, calm = {}, None, job.base / "calm"
    for change in [{"a": 1, "b": 2}, {"c": 3, "d": 4}, {"a": 5}]:
        sources |= change
        for name, number in change.items():
            write_source(job.raw / f"{name}.npz", number)
        new = sorted(ids_of(*sources.values()))
        seconds = finish(job, out=calm)
        for _ in range(KILLS_PER_CHANGE):
            was_killed = kill_a_run(job, rng, seconds)
            found = job.ids() if Folder.find(str(job.out)) else None
            assert found in (old, new), f"neither version: {found}"
            stages.update([stage_of(job, found == new)] if was_killed else [])
            if found == new:
                break
        finish(job)
        assert (job.ids(), litter(job.out)) == (new, [])
        assert comparable(job.out) == comparable(calm)
        old = new


def upkeep(job, rng, stages):
    """Kill a rollback, its undoing and `compact` near their commits, and then repeat each."""
    old, start = job.ids(), snapshot_of(job.out).head.version
    write_source(job.raw / "e.npz", 6)
    finish(job)
    new, staging = job.ids(), job.out / "_shardwright" / "staging"
    steps = [("rollback", f"--to={start}"), ("rollback", f"--to={start + 1}"), ("compact", "--shuffle")]
    for words, before, after in zip(steps, [new, old, new], [old, new, new], strict=True):
        version = snapshot_of(job.out).head.version
        process = multiprocessing.get_context("fork").Process(target=succeed, args=(*words, job.out))
        process.start()
        while process.is_alive() and not any(staging.glob("*.unplaced")):
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()
        committed = snapshot_of(job.out).head.version > version
        assert job.ids() == (after if committed else before)
        stages.update([f"{words[0]}, {stage_of(job, committed)}"] if process.exitcode == -9 else [])
        succeed(*words, job.out)
        assert (job.ids(), litter(job.out)) == (after, [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with quiet_beam():
        import transforms.read.transform
        import transforms.write.transform  # noqa: F401
    rng, stages = random.Random(arguments.seed), Counter()
    while stages.total() < arguments.kills:
        job = Nightly(tempfile.mkdtemp(prefix="shardwright-kills-"))  # Kept if a check fails.
        job.flags = FLAGS
        one_dataset(job, rng, stages)
        upkeep(job, rng, stages)
        shutil.rmtree(job.base)
        print(f"{stages.total()} kills, nothing lost or doubled: {dict(stages)}", flush=True)


if __name__ == "__main__":
    main()
