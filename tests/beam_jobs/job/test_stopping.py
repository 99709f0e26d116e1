"""Runs that are stopped, killed, out of space, or in each other's way."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from tests.beam_jobs.job.faults import before_each
from tests.beam_jobs.job.nightly import comparable, ids_of, litter, write_source
from transforms.write.shard_writer import ShardWriter

# The command, but slow at its third shard.
STALLING = """
import sys, time
from beam_jobs.cli.main import run
from transforms.write import run_task

def encode_piece(block, piece, *more, encode=run_task.encode_piece, **options):
    if piece.shard.name == "train-00002.tfrecord":
        print("stalled", flush=True)
        for _ in range(40):
            time.sleep(0.05)
    return encode(block, piece, *more, **options)

run_task.encode_piece = encode_piece
run(sys.argv[1:])
"""

pytestmark = pytest.mark.usefixtures("with_beam")


@pytest.fixture
def three_shards(job):
    job.flags = ["--files-per-shard=1"]
    job.add(1, 2, 3)


def shards_written(job):
    """Run, and give the names of the shards that were not just kept."""
    names = []
    with before_each(ShardWriter, ["finish"], lambda _call, _writer, name, _split: names.append(name)):
        job.run()
    return names


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_holds_no_lock_and_is_resumed(job, three_shards, number, code):
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, *job.arguments("--workers=1")],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
    ) as process:
        assert process.stdout.readline() == "stalled\n"
        process.send_signal(signal.SIGSTOP)  # So that it cannot end while a second run tries.
        try:
            assert "another run is writing here" in job.refused(code=75)
        finally:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
        stderr = process.communicate()[1]
    assert process.returncode == code and "Traceback" not in stderr
    assert not list(job.out.glob("*.tfrecord"))
    if code > 0:
        assert {path.suffix for path in job.out.rglob("*") if path.is_file()} == {".shard", ".receipt"}
    assert shards_written(job) in (["train-00002.tfrecord"], [])
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2, 3), [])


def fill_disk_at_third_shard(job):
    def sync(*_):
        if len(list(job.out.glob("*/staging/*.receipt"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with before_each(os, ["fsync"], sync):
        return job.refused("--skip-bad=3")


def test_a_full_disk_gives_one_error_and_only_the_rest_is_redone(job, three_shards):
    error = fill_disk_at_third_shard(job)
    assert error.count("\n") == 1 and "No space left on device. Make room" in error
    assert shards_written(job) == ["train-00002.tfrecord"]
    job.run(out=job.base / "calm")
    assert comparable(job.out) == comparable(job.base / "calm")


def test_a_finished_shard_is_not_kept_if_it_is_stale_or_cut_short(job, three_shards):
    fill_disk_at_third_shard(job)
    write_source(job.raw / "01.npz", 7)
    for shard in job.out.glob("*/staging/*.shard"):
        if b"\xc8\x01" in shard.read_bytes():  # The id 200, as a varint.
            shard.write_bytes(shard.read_bytes()[:-1])
    assert len(shards_written(job)) == 3
    assert (job.ids(), litter(job.out)) == (ids_of(2, 3, 7), [])
