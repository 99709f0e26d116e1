import pickle
import shutil

import numpy as np
import pytest

import shardwright
from tests.beam_jobs.job.nightly import ROWS, contents, ids_of, litter, stored_ids, write_source


def shards(output):
    return {name: data for name, data in contents(output).items() if name.endswith(".tfrecord")}


def test_a_changed_source_is_refused_and_then_rebuilt_like_a_fresh_run(job):
    job.flags = ["--label=y", "--split=train=0.5,test=0.5"]
    job.add(1, 2)
    job.run()
    job.add(3)
    job.run()
    changed = write_source(job.raw / "01.npz", 7)
    error = job.refused()
    assert f"{changed} has changed" in error and "--overwrite" in error and "02.npz" not in error

    assert job.run("--overwrite")["action"] == "rebuilt"
    assert job.run("--overwrite")["action"] == "nothing"
    job.run(out=job.base / "fresh")
    assert shards(job.out) == shards(job.base / "fresh")
    assert (job.ids(), litter(job.out)) == (ids_of(2, 3, 7), [])
    with pytest.raises(shardwright.ShardwrightError, match="version 2 was replaced"):
        shardwright.open_dataset(job.out, version=2)


def test_another_recipe_is_refused_with_its_keys(job):
    job.add(1)
    job.run("--samples-per-shard=2")
    error = job.refused("--compression=gzip")
    assert 'output.compression: not set before, "gzip" now' in error
    assert "output.samples_per_shard: 2 before, not set now" in error
    job.run("--compression=gzip", "--overwrite")
    assert [path.name for path in job.out.glob("train*")] == ["train-00000.tfrecord.gz"]


def test_defaults_spelled_out_are_the_same_recipe(job):
    job.add(1)
    job.run("--label=y", "--split=train=0.5,test=0.5")
    spelled = ["--weights=balanced", "--split-by=sample", "--shard-size=256MiB", "--compression=none"]
    assert job.run("--label=y", "--split=test=0.5,train=0.5", *spelled)["action"] == "nothing"


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ({"splits": {"ordered": {"train": 0.5, "test": 0.5}}}, "splits.ordered counts through all files"),
        ({"weights": {"label": "y", "feature": "w"}}, "stored weights stale"),
    ],
)
def test_an_append_that_cannot_keep_its_meaning(job, recipe, reason):
    job.use_recipe(**recipe)
    job.add(1)
    job.run()
    assert job.run()["action"] == "nothing"
    job.add(2)
    assert reason in job.refused()
    job.run("--overwrite")
    job.run(out=job.base / "fresh")
    assert shards(job.out) == shards(job.base / "fresh")


def test_one_sample_is_not_all_samples(job):
    job.add(1)
    job.use_recipe(splits={"ordered": {"train": 1}})
    assert job.run()["samples"] == 1
    job.use_recipe(splits={"ordered": {"train": 1.0}})
    assert "splits.ordered" in job.refused()


def test_a_changed_loader_is_another_recipe(job):
    loader = job.base / "scaling.py"
    loader.write_text("def load(path, most):\n    yield {'id': int(open(path).read())}\n")
    job.add_text("one", "21")
    (job.base / "r.yaml").write_text(
        "version: 1\nsource: {loader: 'scaling.py:load', loader_options: {most: .inf}}"
    )
    job.flags = ["--recipe", job.base / "r.yaml"]
    job.run()
    assert job.run()["action"] == "nothing"
    loader.write_text("def load(path, most):\n    yield {'id': 2 * int(open(path).read())}\n")
    assert "source.loader.code" in job.refused()
    job.run("--overwrite")
    assert job.ids() == [42]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_an_edited_file_below_a_new_root_is_not_added_again(job, relocate):
    job.add(1, 2)
    job.run()
    job.raw = job.base / "new"
    relocate(job.base / "raw", job.raw)
    write_source(job.raw / "01.npz", 1, x=np.zeros((ROWS, 2)))
    assert f"{job.raw}/01.npz takes the place of {job.base}/raw/01.npz" in job.refused()
    job.run("--overwrite")
    assert job.ids() == ids_of(1, 2)


def test_a_file_moved_to_another_splits_folder_has_changed(job):
    job.use_recipe(source={"path": "raw/{split}"}, splits={"names": ["train", "test"]})
    for number, split in enumerate(["train", "train", "test"], 1):
        write_source(job.raw / split / f"{number}.npz", number)
    job.run(inputs=[])
    (job.raw / "train" / "2.npz").rename(job.raw / "test" / "2.npz")
    assert "for another split" in job.refused(inputs=[])
    job.run("--overwrite", inputs=[])
    assert stored_ids(job.out) == {"train": ids_of(1), "test": ids_of(2, 3)}


def test_files_that_a_column_names_are_sources(job):
    job.use_recipe(features={"id": {}, "picture": {"load": "bytes"}})
    job.add_text("list.csv", "id,picture\n1,a.png\n2,b.png\n")
    job.add_text("a.png", "first")
    job.add_text("b.png", "second")
    job.run()
    job.raw = job.raw.rename(job.base / "moved")
    (job.raw / "a.png").touch()
    assert job.run()["action"] == "nothing"

    (job.raw / "b.png").write_text("other!")
    assert job.run("--settle=10m")["waiting"] == [str(job.raw / "b.png")]
    assert "b.png has changed" in job.refused()
    job.run("--overwrite")
    pictures = [sample["picture"] for sample in shardwright.open_dataset(job.out).samples("train")]
    assert pictures == [b"first", b"other!"]

    (job.raw / "b.png").unlink()
    assert job.run()["gone"] == [str(job.raw / "b.png")]
    assert "would lose the samples" in job.refused("--overwrite", "--skip-bad=1", "--compression=gzip")


def test_a_source_that_has_gone_keeps_its_samples_until_they_are_dropped(job, log):
    gone, _ = job.add(1, 2)
    job.run()
    gone.unlink()
    job.add(3)
    assert job.run("--overwrite")["gone"] == [str(gone)]
    assert f"with the samples kept: {gone}" in log.text
    assert job.ids() == ids_of(1, 2, 3)

    error = job.refused("--overwrite", "--compression=gzip")
    assert str(gone) in error and "--drop-gone" in error
    job.run("--overwrite", "--drop-gone")
    assert job.ids() == ids_of(2, 3)
    assert job.run("--overwrite", "--drop-gone")["action"] == "nothing"


def test_an_emptied_folder_is_nothing_new_and_a_missing_one_is_an_error(job):
    (only,) = job.add(1)
    job.run()
    only.unlink()
    assert job.run()["action"] == "nothing"
    assert "no file is left" in job.refused("--overwrite", "--drop-gone")
    job.raw.rmdir()
    assert "no such file or folder" in job.refused()


def test_a_rebuild_waits_for_a_source_that_is_being_rewritten(job):
    job.flags = ["--settle=10m", "--overwrite"]
    first, second = job.add(1, 2)
    job.run()
    write_source(first, 7)
    second.write_bytes(b"half a file")
    summary = job.run()
    assert (summary["action"], summary["waiting"]) == ("nothing", [str(second)])
    assert job.ids() == ids_of(1, 2)
    write_source(second, 8)
    job.run()
    assert job.ids() == ids_of(7, 8)


def test_a_missing_shard_is_not_nothing_new(job):
    job.use_recipe(output={"bookkeeping": "beside"})
    _, gone = job.add(1, 2)
    job.run()
    (job.out / "train-00000.tfrecord").write_bytes(b"cut short")
    assert "the shard train-00000.tfrecord has another size" in job.refused()
    shutil.rmtree(job.out)
    gone.unlink()  # With no shard left, a rebuild has nothing to lose.
    assert "the shard train-00000.tfrecord is missing" in job.refused()
    job.run("--overwrite")
    assert job.ids() == ids_of(1)
    assert [path.name for path in job.out.iterdir()] == ["train-00000.tfrecord"]


def test_a_later_table_widens_the_schema_only_with_overwrite(job):
    job.add_text("a.csv", "id,v\n1,10\n")
    job.run()
    job.add_text("b.csv", "id,v\n2,0.5\n")
    assert "'v' is float64 here, and int64 in the dataset" in (error := job.refused())
    assert "A wider schema takes --overwrite" in error
    assert job.run("--skip-bad=1")["files_skipped"] == 1
    summary = job.run("--skip-bad=1", "--overwrite")
    assert (summary["action"], summary["files_skipped"]) == ("rebuilt", 0)
    assert [sample["v"] for sample in shardwright.open_dataset(job.out).samples("train")] == [10, 0.5]


def test_a_widening_that_would_lose_bits_is_not_offered(job, pipelines):
    job.add(1)
    job.run()
    misfits = [write_source(job.raw / f"{n}.npz", n, y=np.full(ROWS, 0.5)) for n in (2, 3)]
    assert "--overwrite" not in job.refused()
    # In a rebuild these two would outnumber the first file, and that would be the one set aside.
    assert list(job.run("--overwrite", "--skip-bad=2")["skipped"]) == list(map(str, misfits))
    assert job.ids() == ids_of(1)
    assert all("01.npz" not in files for files in pipelines[1:])


def test_whether_a_rebuild_helps_depends_on_every_earlier_commit(job, pipelines):
    def add(number, events):
        with (job.raw / f"{number}.pkl").open("wb") as file:
            pickle.dump(events, file)

    add(1, [{"id": 1, "hits": np.zeros(2)}])
    job.run()
    add(2, [{"id": 2, "hits": np.zeros(3)}])
    assert "A wider schema takes --overwrite" in job.refused()
    (job.raw / "2.pkl").rename(job.base / "2.pkl")
    np.savez(job.raw / "3.npz", id=[3], hits=np.zeros((1, 2)))  # Its rows cannot vary in length.
    job.run()
    (job.base / "2.pkl").rename(job.raw / "2.pkl")
    assert "--overwrite" not in job.refused("--overwrite")
    assert pipelines[-1] == ["2.pkl"]


def test_foreign_files_survive_a_rebuild(job):
    job.use_recipe(output={"names": "{split}/{index}.tfrecord", "sidecars": ["dali"]})
    foreign = ["notes.txt", "features.json", "train/7.tfrecord", "dali/mine.idx", "_shardwright/note"]
    for name in foreign:
        (job.out / name).parent.mkdir(parents=True, exist_ok=True)
        (job.out / name).write_text("mine")
    job.add(1)
    job.run()
    job.use_recipe()
    job.run("--overwrite")
    manifests = [f"_shardwright/manifest-00000{version}.json" for version in (1, 2)]
    assert sorted(contents(job.out)) == sorted([*foreign, *manifests, "train-00000.tfrecord"])
    assert {(job.out / name).read_text() for name in foreign} == {"mine"}


@pytest.mark.parametrize("name", ["train-00000.tfrecord", "dali/train-00000.idx"])
def test_a_foreign_file_in_the_way_is_never_replaced(job, name):
    job.use_recipe(output={"sidecars": ["dali"]})
    job.add(1)
    (job.out / "dali").mkdir(parents=True)
    (job.out / name).write_text("mine")
    assert name in job.refused("--overwrite")


def test_nor_is_one_that_appears_during_the_run(job, before_commit):
    job.add(1)
    foreign = job.out / "train-00000.tfrecord"
    before_commit(lambda: foreign.write_text("mine"))
    code, _, error = job.attempt()
    assert (code, foreign.read_text()) == (1, "mine") and foreign.name in error
