import json
import os
import shutil
from unittest import mock

import pytest

import shardwright
from shardwright.format import source_lists
from tests.beam_jobs.job.nightly import command, ids_of, litter, snapshot_of, succeed


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"MOST_INLINE": 3, "ALWAYS_INLINE": 1, "_SOURCES_PER_LINE": 2}.items():
        monkeypatch.setattr(source_lists, name, value)


def formats(job):
    return [json.loads(path.read_text())["format"] for path in sorted(job.out.glob("*/manifest-*"))]


def test_only_a_commit_with_long_lists_has_format_2(job):
    for numbers in ([1, 2], [3, 4, 5], [6]):
        job.add(*numbers)
        job.run()
    assert formats(job) == [1, 2, 1]
    assert job.run()["action"] == "nothing"
    job.raw = job.raw.rename(job.base / "moved")
    job.add(7)
    job.run()
    assert list(snapshot_of(job.out).head.lists) == ["restamped"]
    for _ in range(2):
        samples = shardwright.open_dataset(job.out).random_access("train")
        assert [samples.origin(6 * n).path for n in range(7)] == sorted(map(str, job.raw.iterdir()))
        succeed("compact", job.out)
    assert (job.ids(), litter(job.out)) == (ids_of(*range(1, 8)), [])
    assert [source.stamp.size for source in snapshot_of(job.out).head.sources[-2:]] == [
        os.path.getsize(job.raw / name) for name in ("06.npz", "07.npz")
    ]


def test_reading_needs_no_list_and_damage_to_one_is_found(job):
    job.add(1, 2, 3, 4)
    job.run()
    (path,) = job.out.glob("*/sources/*")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert job.ids() == ids_of(1, 2, 3, 4)
    with pytest.raises(shardwright.DamageError, match="list of sources is damaged"):
        shardwright.open_dataset(job.out).random_access("train").origin(0)
    assert "list of sources is damaged" in command("verify", job.out)[1]
    assert "list of sources is damaged" in job.refused()


def test_an_idle_run_reads_no_list_and_misses_no_change(job, monkeypatch):
    def is_idle(*flags):
        with monkeypatch.context() as patch:
            patch.setattr("beam_jobs.job.run.list_sources", mock.Mock(side_effect=InterruptedError))
            return job.attempt(*flags)[0] == 0

    first, *_ = job.add(1, 2, 3, 4)
    shutil.copy(first, job.raw / "01 copy.npz")
    job.run()
    assert is_idle() and not is_idle("--rebuild") and not is_idle("--label=y")
    assert list(job.run()["copies"]) == [str(job.raw / "01 copy.npz")]
    shard = next(job.out.glob("*.tfrecord")).rename(job.base / "aside")
    assert "is missing" in job.refused()
    shard.rename(job.out / "train-00000.tfrecord")
    job.add(5)
    job.add(6)[0].touch()
    assert job.run("--settle=10m")["files_added"] == 1
    assert job.run()["files_added"] == 1
    assert is_idle()
    succeed("rollback", job.out, "--to=1")
    assert not is_idle()
