"""Sources that go, change or gain a column, in a dataset that is not rebuilt."""

import json

import numpy as np
import pytest

import shardwright
from tests.beam_jobs.job.nightly import Nightly, contents, ids_of, litter, stored_ids, succeed, write_source
from tests.beam_jobs.job.test_delete import assert_as_fresh
from tests.beam_jobs.job.test_upkeep import nights

RECIPE = {
    "weights": {"label": "y"},
    "splits": {"fractions": {"train": 0.5, "test": 0.5}},
    "output": {"statistics": True},
}


def test_a_window_converts_only_the_new_night(job, pipelines):
    job.use_recipe(**RECIPE)
    job.add(1, 2)
    job.run()
    nights(job, 3)
    for night in range(4, 8):
        (job.raw / f"{night - 3:02d}.npz").unlink()
        job.add(night)
        before = contents(job.out)
        assert job.run("--drop-gone", "--dry-run")["samples_deleted"] == 6
        assert contents(job.out) == before
        summary = job.run("--drop-gone")
        assert (summary["action"], summary["samples_deleted"], summary["warnings"]) == ("appended", 6, [])
        assert pipelines[-1] == [f"{night:02d}.npz"]
    job.run(out=job.base / "fresh")
    assert_as_fresh(job, job.base / "fresh")


def test_a_drop_can_be_undone_and_the_file_can_come_back(job):
    nights(job, 1, 2)
    (job.raw / "01.npz").unlink()
    assert (job.run("--drop-gone")["action"], job.ids()) == ("deleted", ids_of(2))
    succeed("rollback", job.out, "--to=2")
    assert job.ids() == ids_of(1, 2)
    job.run("--drop-gone")
    nights(job, 1)
    assert (job.ids(), litter(job.out)) == (ids_of(1, 2), [])


def test_nothing_is_dropped_if_every_source_has_gone(job):
    nights(job, 1)
    (job.raw / "01.npz").unlink()
    job.add(2)
    assert "every source has gone" in job.refused("--drop-gone")
    job.run("--drop-gone", "--overwrite")
    assert job.ids() == ids_of(2)


def test_an_edited_source_is_replaced_without_the_others(job, pipelines):
    job.use_recipe(**RECIPE)
    job.add(1, 2, 3)
    job.run()
    splits = stored_ids(job.out)
    (job.raw / "01.npz").unlink()
    job.add_text("02.npz", "half a file")
    assert "lose the samples" in job.refused("--overwrite", "--skip-bad=1")
    write_source(job.raw / "02.npz", 2, x=np.zeros((6, 2)))
    assert "--overwrite replaces" in job.refused()
    assert (job.run("--overwrite")["samples_deleted"], pipelines[-1]) == (6, ["02.npz"])
    assert {split: sorted(ids) for split, ids in stored_ids(job.out).items()} == splits
    assert job.run()["action"] == "nothing"
    fresh = Nightly(job.base / "fresh")
    fresh.use_recipe(**RECIPE)
    fresh.add(1, 3)
    write_source(fresh.raw / "02.npz", 2, x=np.zeros((6, 2)))
    fresh.run()
    assert_as_fresh(job, fresh.out)


def test_stored_weights_take_a_rebuild(job):
    job.use_recipe(weights={"label": "y", "feature": "w"})
    job.add(1, 2)
    job.run()
    (job.raw / "01.npz").unlink()
    assert "store weights" in job.refused("--drop-gone")
    assert job.run("--drop-gone", "--overwrite")["action"] == "rebuilt"


def values_of(job, name):
    return [sample.get(name) for sample in shardwright.open_dataset(job.out).samples("train")]


@pytest.mark.parametrize("old_is_there", [True, False])
def test_a_new_column_is_optional_from_then_on(job, old_is_there):
    job.use_recipe(output={"statistics": True})
    old = job.add_text("1.csv", "id,y\n1,0\n2,1\n")
    job.run()
    if not old_is_there:
        old.unlink()
    job.add_text("2.csv", "id,z,y\n3,0.5,0\n")
    assert "optional from then on" in job.refused()
    job.use_recipe(features={"id": {}, "z": {}, "y": {}}, output={"statistics": True})
    assert job.run()["action"] == "appended"
    assert json.loads(max(job.out.glob("*/manifest-*")).read_text())["format"] == 3
    job.add_text("3.csv", "id,y\n4,1\n")
    job.run()
    steps = [lambda: succeed("compact", job.out), lambda: job.run("--rebuild")][: 1 + old_is_there]
    for step in (job.run, *steps, job.run):
        step()
        found = shardwright.open_dataset(job.out).statistics("train")["z"]
        assert (values_of(job, "z"), found.missing, found.mean) == ([None, None, 0.5, None], 3, 0.5)
    succeed("delete", job.out, "--where=z > 0")
    assert job.ids() == [1, 2, 4]


def test_a_column_that_old_sources_have_takes_a_rebuild_or_a_word(job):
    job.use_recipe(features={"id": {}})
    job.add_text("1.csv", "id,z\n1,7\n")
    job.run()
    job.add_text("2.csv", "id,z\n2,8\n")
    job.use_recipe(features={"id": {}, "z": {}})
    assert "`optional: true`" in job.refused()
    job.use_recipe(features={"id": {}, "z": {"optional": True}})
    job.run()
    assert values_of(job, "z") == [None, 8]


def test_a_new_column_can_be_left_out(job):
    job.add_text("1.csv", "id,y\n1,0\n")
    job.run()
    job.add_text("2.csv", "id,z,y\n2,5,0\n")
    job.use_recipe(leave_out=["z"])
    assert (job.run()["action"], values_of(job, "z")) == ("appended", [None, None])
