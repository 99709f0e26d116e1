import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

import shardwright
from tests.beam_jobs.job.nightly import ROWS, aged, contents, ids_of, litter, stored_ids, write_source

SPLIT = ["--label=y", "--split=train=0.6,test=0.4", "--samples-per-shard=4"]


def test_appends_equal_one_run_and_leave_old_shards_alone(with_beam, job):
    job.flags = SPLIT
    job.add(2, 4)
    job.run()
    first = stored_ids(job.out)
    shards = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in job.out.glob("*.tfrecord")}
    job.add(1, 3, 5)
    job.run()
    job.run(out=job.base / "once")

    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in shards} == shards
    appended, once = stored_ids(job.out), stored_ids(job.base / "once")
    assert {split: sorted(ids) for split, ids in appended.items()} == once
    assert all(appended[split][: len(ids)] == ids for split, ids in first.items())
    assert stored_ids(job.out, version=1) == first
    assert job.ids() == ids_of(1, 2, 3, 4, 5)

    dataset, labels = shardwright.open_dataset(job.out), np.array(once["train"]) % 3 // 2
    assert dataset.version == 2
    assert dataset.class_counts("train") == Counter(labels.tolist())
    expected = compute_class_weight("balanced", classes=np.array([0, 1]), y=labels)
    assert dataset.class_weights() == pytest.approx(dict(enumerate(expected)))
    assert sorted(map(str, job.out.glob("train-*.tfrecord"))) == dataset.files("train")
    assert litter(job.out) == []


def test_old_files_are_not_opened(job):
    (old,) = job.add(1)
    job.run()
    before = old.stat()
    old.write_bytes(b"?" * before.st_size)  # To open it now would fail, or show a change.
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    job.add(2)
    assert job.run()["files_added"] == 1
    assert job.ids() == ids_of(1, 2)


def test_a_reader_in_mid_epoch_finishes_its_version(job):
    job.flags = ["--samples-per-shard=2"]
    job.add(1)
    job.run()
    samples = shardwright.open_dataset(job.out).samples("train")
    seen = [next(samples)]
    job.add(2)
    job.run()
    assert [sample["id"] for sample in (*seen, *samples)] == ids_of(1)


def test_the_json_summary_counts_this_run(job):
    job.add(1)
    assert job.run()["action"] == "created"
    job.add(2, 3)
    summary = job.run()
    size = (job.out / "train-00001.tfrecord").stat().st_size
    expected = {"action": "appended", "version": 2, "files_added": 2, "files_skipped": 0, "bytes": size}
    assert expected.items() <= summary.items()
    assert (summary["samples"], summary["splits"]["train"]["samples"]) == (2 * ROWS, 3 * ROWS)
    assert summary["seconds"] > 0


def test_nothing_new_changes_nothing_and_loads_no_beam(job):
    job.add(1)
    job.run()
    before = contents(job.out)
    script = (
        "import sys; from beam_jobs.cli.main import main; code = main(sys.argv[1:]);"
        "sys.exit(code or 'apache_beam' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, *job.arguments("--overwrite")], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Nothing new" in done.stdout
    assert contents(job.out) == before


def touch(job):
    (job.raw / "01.npz").touch()


def copy_in_place(job):
    shutil.copy(job.raw / "01.npz", job.base / "copy")
    (job.base / "copy").replace(job.raw / "01.npz")


def rename(job):
    (job.raw / "done").mkdir()
    (job.raw / "01.npz").rename(job.raw / "done" / "first.npz")


def move_root(job):
    job.raw = job.raw.rename(job.base / "moved")


def copy_root(job):
    job.raw = shutil.copytree(job.raw, job.base / "copied", copy_function=shutil.copy)


def take_higher_root(job):
    (job.base / "top").mkdir()
    job.raw.rename(job.base / "top" / "raw")
    job.raw = job.base / "top"


def move_output(job):
    job.out = job.out.rename(job.base / "elsewhere")


@pytest.mark.parametrize(
    "act", [touch, copy_in_place, rename, move_root, copy_root, take_higher_root, move_output]
)
def test_what_is_no_change(job, pipelines, monkeypatch, act):
    job.add(1, 2)
    job.run()
    act(job)
    summary = job.run("--overwrite")
    assert (summary["action"], summary["version"], summary["gone"]) == ("nothing", 1, [])
    job.add(3)
    job.run()
    assert pipelines[1:] == [["03.npz"]]
    assert job.ids() == ids_of(1, 2, 3)
    # That commit noted the new names and times, so contents need no comparing again.
    monkeypatch.delattr("shardwright.io.storage.open_ranged")
    assert job.run()["action"] == "nothing"


def test_a_second_root_adds_files_of_the_same_name(job):
    job.flags = SPLIT
    job.add(1)
    job.run()
    first = stored_ids(job.out)
    second = write_source(job.base / "also" / "01.npz", 2).parent
    assert job.run(inputs=[second, job.raw])["files_added"] == 1
    assert job.run(inputs=[job.raw, second])["action"] == "nothing"
    assert job.ids() == ids_of(1, 2)
    assert {split: [id for id in ids if id < 200] for split, ids in stored_ids(job.out).items()} == first


def test_a_namesake_in_a_second_root_does_not_replace_a_file_that_has_gone(job):
    job.add(1, 2)
    job.run()
    (job.raw / "01.npz").unlink()
    second = write_source(job.base / "also" / "01.npz", 3).parent
    assert job.run("--overwrite", inputs=[job.raw, second])["action"] == "appended"
    assert job.ids() == ids_of(1, 2, 3)


def test_a_file_known_through_a_link_is_not_added_again(job):
    real = write_source(job.base / "store" / "real.npz", 1)
    (job.raw / "link.npz").symlink_to(real)
    job.run()
    assert job.run(inputs=[job.raw, real.parent])["action"] == "nothing"


def test_files_named_one_run_at_a_time_are_all_kept(job):
    first, second = job.add(1, 2)
    job.run(inputs=[first])
    job.run(inputs=[second])
    assert job.run()["action"] == "nothing"
    assert job.ids() == ids_of(1, 2)


def test_a_file_without_samples_is_converted_once(job):
    job.add(1)
    job.run()
    none = np.zeros(0, np.int64)
    write_source(job.raw / "empty.npz", 0, id=none, x=np.zeros((0, 2)), y=none)
    assert (job.run()["shards"], job.run()["action"]) == (0, "nothing")


@pytest.mark.parametrize("place", ["out", "."])
def test_output_among_the_sources_is_never_a_source(job, place):
    (job.base / "reader.py").write_text("def load(path):\n    yield {'id': int(open(path).read())}\n")
    job.use_recipe(source={"loader": "reader.py:load"}, output={"sidecars": ["dali"]})
    job.out = job.raw / place
    job.add_text("one", "1")
    job.run()
    assert job.run()["action"] == "nothing"


def test_young_files_wait_for_the_next_run(job):
    job.flags = ["--settle=10m"]
    (young,) = job.add(2)
    young.write_bytes(b"half a file")
    assert (job.run()["action"], job.out.exists()) == ("nothing", False)
    job.add(1)
    assert job.run()["waiting"] == [str(young)]
    assert job.ids() == ids_of(1)
    job.add(2)
    assert job.run()["waiting"] == []
    assert job.ids() == ids_of(1, 2)


def test_a_table_waits_for_the_files_that_it_names(job):
    job.use_recipe(features={"id": {}, "picture": {"load": "bytes"}})
    job.add_text("list.csv", "id,picture\n1,a.png\n")
    (job.raw / "a.png").write_text("half")
    assert job.run("--settle=10m")["waiting"] == [str(job.raw / "list.csv")]
    aged(job.raw / "a.png")
    assert job.run("--settle=10m")["samples"] == 1


def test_a_dry_run_foresees_an_append_and_writes_nothing(job):
    job.add(1)
    job.run()
    job.add(2)
    before = contents(job.out)
    summary = job.run("--dry-run")
    assert (summary["action"], summary["version"], summary["samples"]) == ("appended", 1, ROWS)
    assert contents(job.out) == before
