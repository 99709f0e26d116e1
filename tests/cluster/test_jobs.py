"""The same job gives the same bytes on DirectRunner, Flink and Spark."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright
from beam_jobs.cli.main import main
from beam_jobs.cluster.rest import request_json
from beam_jobs.convert import launch
from tests.beam_jobs.job.nightly import all_ids, write_source
from tests.cluster.support import convert, shards, table_job, wait_for, write_recipe

pytestmark = pytest.mark.cluster

LOADER = """
from scaling import scaled

def load(path):
    for line in open(path):
        yield {"value": scaled(int(line)), "odd": int(line) % 2}
"""


def test_same_shards_as_direct_runner_from_several_workers(cluster, spy, tmp_path):
    recipe = table_job(tmp_path)
    convert(recipe, "-o", tmp_path / "direct")
    convert(recipe, "-o", tmp_path / "cluster", *cluster.flags, *spy.flags)

    assert shards(tmp_path / "cluster") == shards(tmp_path / "direct")
    direct, remote = (shardwright.open_dataset(tmp_path / name) for name in ("direct", "cluster"))
    assert remote.class_counts("train") == direct.class_counts("train")
    assert "w" in remote.features
    assert len(set(spy.writers().values())) == 2
    assert os.getpid() not in spy.writers()


@pytest.mark.parametrize("cluster", ["flink"], indirect=True)
def test_batches_of_paired_images_cut_derived_and_stratified(cluster, tmp_path):
    random = np.random.default_rng(0)
    for case in range(130):
        for folder, highest in (("images", 256), ("masks", 3)):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(random.integers(highest, size=(8, 8), dtype="u1")).save(
                tmp_path / folder / f"{case}.png"
            )
    recipe = {
        "version": 1,
        "source": {"files": {"image": "images/{case}.png", "mask": "masks/{case}.png"}},
        "explode": {"tiles": [4, 4]},
        "where": "mean(image) > 110",
        "features": {"image": {}, "y": {"expr": "mode(mask)"}, "w": {"expr": "mean(image) / case_weight"}},
        "define": {"case_weight": "100 + case"},
        "splits": {"folds": 3, "by": "case", "stratify": True},
        "weights": {"label": "y", "times": "w"},
        "output": {"shuffle": True},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    for name, flags in (("direct", []), ("cluster", cluster.flags)):
        convert("--recipe", tmp_path / "recipe.yaml", "-o", tmp_path / name, *flags)

    assert shards(tmp_path / "cluster") == shards(tmp_path / "direct")
    direct, remote = (shardwright.open_dataset(tmp_path / name) for name in ("direct", "cluster"))
    assert remote.class_weights() == direct.class_weights() and 300 < remote.count(remote.splits) < 520


@pytest.mark.parametrize("cluster", ["flink"], indirect=True)
def test_counters_by_name_and_a_delete(cluster, tmp_path):
    def counters():
        newest = max(request_json(f"{cluster.page}/jobs/overview")["jobs"], key=lambda job: job["start-time"])
        found = request_json(f"{cluster.page}/jobs/{newest['jid']}/accumulators")["user-task-accumulators"]
        return {each["name"]: int(each["value"]) for each in found if each["name"].startswith("shardwright.")}

    for number in (1, 2):
        write_source(tmp_path / f"raw/{number}.npz", number)
    (tmp_path / "raw/3.npz").touch()
    out = tmp_path / "out"
    convert(tmp_path / "raw", "-o", out, "--skip-bad=1", "--files-per-shard=1", *cluster.flags)
    size = sum(map(len, shards(out).values()))
    expected = {"samples": 12, "shards": 2, "bytes": size, "bad_files": 1}
    wait_for(lambda: counters() == {f"shardwright.{name}": n for name, n in expected.items()}, seconds=20)
    assert main(["delete", str(out), "--where=id % 100 > 0", *cluster.flags]) == 0
    assert all_ids(out) == [100, 200]
    wait_for(lambda: counters() == {"shardwright.samples_deleted": 10}, seconds=20)


def test_the_example_that_ends_in_beams_own_writer(cluster, tmp_path):
    import tensorflow as tf

    build = runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_pipeline.py"))["build"]

    def records(flags, folder):
        launch(lambda pipeline: build(pipeline, str(folder)), flags)
        files = [str(file) for file in folder.glob("train-*.tfrecord")]
        return sorted(tf.data.TFRecordDataset(files).as_numpy_iterator())

    expected = records([], tmp_path / "direct")
    assert len(expected) > 100
    assert records(cluster.flags, tmp_path / "cluster") == expected


def test_a_loader_reaches_the_workers_and_its_dataset_grows(cluster, tmp_path):
    (tmp_path / "my_loader.py").write_text(LOADER)
    (tmp_path / "scaling.py").write_text("def scaled(number):\n    return 3 * number\n")
    recipe = write_recipe(
        tmp_path, source={"path": "*.txt", "loader": "my_loader:load"}, weights={"label": "odd"}
    )
    out = tmp_path / "out"
    (tmp_path / "a.txt").write_text("1\n2\n3\n")
    convert(recipe, "-o", out)
    before = shards(out)
    (tmp_path / "b.txt").write_text("4\n5\n")
    (tmp_path / "c.txt").write_text("7\n")
    convert(recipe, "-o", out, *cluster.flags)

    dataset = shardwright.open_dataset(out)
    assert [int(sample["value"]) for sample in dataset.samples("train")] == [3, 6, 9, 12, 15, 21]
    assert dataset.class_counts("train") == {0: 2, 1: 4}
    assert before.items() < shards(out).items()
    assert shardwright.open_dataset(out, version=dataset.version - 1).count("train") == 3
