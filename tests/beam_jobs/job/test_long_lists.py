import json
import os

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
