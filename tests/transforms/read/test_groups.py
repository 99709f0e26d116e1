import h5py
import numpy as np
import pytest

from shardwright import open_dataset
from shardwright.io import storage
from tests.beam_jobs.job.nightly import aged
from tests.transforms.read.trees import rows

GROUPS = {"groups": "data/{demo}"}


def add_demo(path, number, steps):
    with h5py.File(path, "a") as file:
        group = file.create_group(f"data/demo_{number}")
        group.create_dataset("obs", data=np.arange(steps) + 10 * number, compression="gzip")
        group["act"] = np.full(steps, number)
        group["note"] = ["x"] * steps
        group.attrs["success"] = True
    return aged(path)


@pytest.fixture
def demos(job):
    job.use_recipe(source=GROUPS)
    add_demo(job.raw / "demos.hdf5", 0, 2)
    return add_demo(job.raw / "demos.hdf5", 1, 1)


@pytest.mark.parametrize("workers", [None, 1])
def test_each_step_is_a_sample_and_knows_its_group(run, demos, workers):
    dataset = run(demos, workers, source=GROUPS)
    assert rows(dataset, "demo", "obs") == [("demo_0", 0), ("demo_0", 1), ("demo_1", 10)]
    assert tuple(dataset.random_access("train").origin(2)) == (f"{demos}#/data/demo_1", 0)


def test_each_episode_is_a_sample_whatever_its_length(run, demos):
    assert rows(run(demos, source=GROUPS, explode="file"), "obs") == [([0, 1],), ([10],)]


def test_groups_on_an_object_store_and_in_a_folder_with_a_hash(run, demos, tmp_path):
    url = f"memory://{tmp_path.name}/C#/demos.hdf5"
    storage.write_bytes(url, demos.read_bytes())
    assert rows(run(url, source=GROUPS), "obs") == [(0,), (1,), (10,)]


def test_a_new_group_is_an_append_and_a_moved_file_is_nothing_new(job, demos):
    job.run()
    add_demo(demos, 2, 1)
    assert job.run()["action"] == "appended"
    demos.rename(job.raw / "renamed.hdf5")
    assert job.run()["action"] == "nothing"
    assert rows(job.out, "obs") == [(0,), (1,), (10,), (20,)]


@pytest.mark.parametrize(("name", "value"), [("obs", 5), ("act", 5), ("note", "y"), ("success", False)])
def test_an_edited_group_has_changed(job, demos, name, value):
    job.run()
    with h5py.File(demos, "a") as file:
        group = file["data/demo_1"]
        if name in group:
            group[name][0] = value
        else:
            group.attrs[name] = value
    error = job.refused()
    assert "#/data/demo_1 has changed" in error and "demo_0" not in error


def test_groups_give_the_splits(job):
    with h5py.File(job.raw / "a.h5", "w") as file:
        file["fit/e1/x"], file["check/e2/x"] = [1], [2]
    job.use_recipe(source={"groups": "/{split}/*"})
    job.run()
    assert sorted(open_dataset(job.out).splits) == ["check", "fit"]
    assert rows(job.out, "x", split="check") == [(2,)]


def test_a_file_without_such_groups_is_a_bad_file(job, demos):
    job.use_recipe(source={"groups": "episodes/{demo}"})
    assert "no group matches 'episodes/{demo}'. At that depth it has: data/demo_0" in job.refused()
    job.use_recipe(source=GROUPS)
    broken = job.add_text("broken.h5", "not HDF5")
    assert list(job.run("--skip-bad=1")["skipped"]) == [str(broken)]
