"""Setting files aside gives the dataset that the others alone give, and repeats little work."""

import numpy as np
import pytest

import shardwright
from tests.beam_jobs.job.nightly import ROWS, ids_of, snapshot_of, write_source
from tests.helpers import shard_bytes, values
from transforms.read import open_input
from transforms.write import run_task

FAULTS = {
    "opening": lambda path, number: path.write_bytes(b"PK\x03\x04 cut short"),
    "schema": lambda path, number: write_source(path, number, x=np.zeros((ROWS, 5))),
    "label": lambda path, number: write_source(path, number, y=np.full(ROWS, np.nan)),
    "values": lambda path, number: write_source(path, number, id=np.full(ROWS, 10**6)),
}
FEATURES = {"id": {"dtype": "int16"}, "x": {}, "y": {"dtype": "int64"}}


def convert_with_faults(job, faults, **recipe):
    """Convert eight files, and check the result against that of the good ones alone."""
    job.use_recipe(features=FEATURES, weights={"label": "y"}, **recipe)
    paths = job.add(*range(8))
    for number, fault in faults.items():
        FAULTS[fault](paths[number], number)
    summary = job.run("--skip-bad=3")
    assert list(summary["skipped"]) == [str(paths[number]) for number in sorted(faults)]
    return [path for number, path in enumerate(paths) if number not in faults]


def origins(output):
    dataset = shardwright.open_dataset(output)
    samples = [dataset.random_access(split) for split in dataset.splits]
    return [(int(each[i]["id"]), *each.origin(i)) for each in samples for i in range(len(each))]


@pytest.mark.parametrize("least_batches", [1, 64])
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"output": {"names": "{stem}.tfrecord"}},
        {"output": {"files_per_shard": 2}},
        {"output": {"shuffle": {"seed": 1}}},
        {"splits": {"fractions": {"train": 0.5, "test": 0.5}, "stratify": True}},
    ],
)
@pytest.mark.parametrize(
    "faults",
    [{0: "opening", 5: "opening"}, {1: "opening", 3: "values"}, {2: "schema", 4: "label", 6: "values"}],
)
def test_the_dataset_is_that_of_the_good_files(job, monkeypatch, faults, recipe, least_batches):
    monkeypatch.setattr("transforms.read.batch._LEAST_BATCHES", least_batches)
    good = convert_with_faults(job, faults, **recipe)
    job.run(inputs=good, out=job.base / "clean")
    clean, skipping = (shardwright.open_dataset(folder) for folder in (job.base / "clean", job.out))
    assert skipping.class_weights() == clean.class_weights()
    assert shard_bytes(job.out) == shard_bytes(job.base / "clean")
    expected = [(id, str(path), id % 100) for path in good for id in ids_of(int(path.stem))]
    assert sorted(origins(job.out)) == expected


def test_files_that_do_not_open_cost_no_second_pipeline(job, pipelines, with_beam):
    convert_with_faults(job, {0: "opening", 5: "opening"})
    assert len(pipelines) == 1
    assert job.ids() == ids_of(1, 2, 3, 4, 6, 7)


def test_a_second_pipeline_opens_no_file_and_keeps_renumbered_shards(job, pipelines, monkeypatch):
    opened, written = [], []
    open_source, writer = open_input.open_source, run_task.ShardWriter
    monkeypatch.setattr(open_input, "open_source", lambda *a: opened.append(a[0]) or open_source(*a))
    monkeypatch.setattr(run_task, "ShardWriter", lambda *a: written.append(a[1]) or writer(*a))
    monkeypatch.setattr("transforms.write.tasks._MOST_SHARDS_IN_A_TASK", 1)
    convert_with_faults(job, {1: "opening", 3: "values"}, output={"names": "{stem}.tfrecord"})
    assert (len(pipelines), len(opened), len(written)) == (2, 8, 6)


def test_files_that_an_earlier_run_set_aside_do_not_stop_a_wider_schema(job):
    job.add_text("a.csv", "id\n1\n2\n")
    broken = job.add_text("b.npz", "PK\x03\x04 cut short")
    job.run("--skip-bad=1")
    job.add_text("c.csv", "id\n3.5\n")
    assert list(job.run("--overwrite")["skipped"]) == [str(broken)]
    assert values(shardwright.open_dataset(job.out), "id") == [1, 2, 3.5]


def test_a_shard_whose_sources_have_other_numbers_has_another_id(job):
    """An id names the index, which a reader of the version before may still have to read."""
    job.use_recipe(output={"names": "{stem}.tfrecord"})
    first, _ = job.add(0, 1)
    job.run()
    before = snapshot_of(job.out).head.shards[-1]
    first.unlink()
    job.run("--rebuild", "--drop-gone")
    (after,) = snapshot_of(job.out).head.shards
    assert (after.name, after.checksum) == (before.name, before.checksum)
    assert after.id != before.id
