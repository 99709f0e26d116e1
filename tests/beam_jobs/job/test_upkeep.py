"""`history`, `rollback` and `compact`."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright
from beam_jobs.job.commit import locks
from beam_jobs.job.rewrite.merge import shard_bounds
from shardwright.format.folder import Folder
from tests.beam_jobs.job.nightly import command, ids_of, litter, stored_ids, succeed, write_source
from tests.helpers import shard_lengths, tf_records


def nights(job, *numbers):
    for number in numbers:
        job.add(number)
        job.run()


def history(job):
    return json.loads(succeed("history", job.out, "--json"))


def records_by_glob(job):
    return [record for path in sorted(job.out.glob("*.tfrecord*")) for record in tf_records(path)]


def assert_sound(job, numbers):
    assert (job.ids(), litter(job.out)) == (ids_of(*numbers), [])
    succeed("verify", job.out)
    dataset = shardwright.open_dataset(job.out)
    for samples in map(dataset.random_access, dataset.splits):
        for index, sample in enumerate(samples):
            number, row = divmod(sample["id"], 100)
            assert samples.origin(index) == (str(job.raw / f"{number:02d}.npz"), row)


def test_a_rollback_holds_what_the_version_held_and_can_be_undone(job):
    job.use_recipe(weights={"label": "y"}, output={"sidecars": ["dali"], "statistics": True})
    nights(job, 1)
    first = records_by_glob(job)
    nights(job, 2, 3)
    third = records_by_glob(job)
    succeed("rollback", job.out, "--to=1")
    assert records_by_glob(job) == first
    dataset = shardwright.open_dataset(job.out)
    assert (dataset.class_counts("train"), dataset.statistics("train")["id"].max) == ({0: 4, 1: 2}, 105)
    assert job.run()["action"] == "nothing"
    nights(job, 4)
    assert_sound(job, [1, 4])
    succeed("rollback", job.out, "--to=3")
    assert records_by_glob(job) == third
    assert job.run()["action"] == "nothing"
    assert_sound(job, [1, 2, 3])
    assert len(list(job.out.glob("dali/*"))) == 3
    assert [(v["action"], v["samples"], v["total_samples"]) for v in history(job)] == [
        ("created", 6, 6),
        ("appended", 6, 12),
        ("appended", 6, 18),
        ("rolled back", 0, 6),
        ("appended", 6, 12),
        ("rolled back", 0, 18),
    ]
    assert "rolled back to 3" in succeed("history", job.out)


def test_files_stay_out_until_they_change_or_a_rebuild_is_asked_for(job):
    nights(job, 1, 2, 3, 4)
    succeed("rollback", job.out, "--to=1")
    (job.raw / "02.npz").touch()
    (job.raw / "03.npz").rename(job.raw / "moved.npz")
    write_source(job.raw / "04.npz", 5)
    assert job.run()["files_added"] == 1
    succeed("compact", job.out)
    write_source(job.raw / "01.npz", 6)
    assert job.run("--overwrite")["action"] == "rebuilt"
    assert (job.run()["action"], job.ids()) == ("nothing", ids_of(5, 6))
    job.run("--rebuild")
    assert (job.ids(), litter(job.out)) == (ids_of(2, 3, 5, 6), [])


@pytest.mark.parametrize("action", ["rebuilt", "compacted"])
def test_a_rollback_stops_at_a_rebuild_or_compact(job, action):
    nights(job, 1, 2, 3)
    succeed("rollback", job.out, "--to=2")
    job.run("--rebuild") if action == "rebuilt" else succeed("compact", job.out)
    assert not (job.out / "_shardwright/retired").exists()
    assert [version["reachable"] for version in history(job)] == [False] * 4 + [True]
    for version, cause in [(4, f"was {action} in version 5"), (6, "does not exist")]:
        code, _, error = command("rollback", job.out, "--to", version)
        assert code == 1 and cause in error


def test_a_rollback_needs_its_shards_and_replaces_no_foreign_file(job):
    nights(job, 1, 2)
    succeed("rollback", job.out, "--to=1")
    (job.out / "train-00001.tfrecord").write_text("mine")
    assert "not the dataset's" in command("rollback", job.out, "--to=2")[2]
    next(job.out.glob("*/retired/*")).unlink()
    assert "shards that are missing" in command("rollback", job.out, "--to=2")[2]
    assert len(history(job)) == 3


@pytest.mark.parametrize(
    "words", [["compact"], ["rollback", "--to=1"], ["delete", "--source=01.npz"], ["expire", "--keep=1"]]
)
def test_each_takes_the_lock(job, words):
    nights(job, 1, 2)
    with locks.hold(Folder.at(str(job.out)), "run"):
        assert command(*words, job.out)[0] == 75


def test_compact_keeps_records_counts_and_origins(job):
    splits, output = {"fractions": {"train": 0.6, "test": 0.4}}, {"statistics": True}
    job.use_recipe(weights={"label": "y"}, splits=splits, output=output)
    nights(job, 1, 2, 3)

    def facts():
        dataset = shardwright.open_dataset(job.out)
        return [records_by_glob(job), *map(dataset.class_counts, dataset.splits), dataset.statistics("test")]

    before = facts()
    assert "has 2 shards" in succeed("compact", job.out)
    assert facts() == before
    assert "Nothing to merge" in succeed("compact", job.out)
    assert json.loads(max(job.out.glob("*/manifest-*")).read_text())["format"] == 1
    nights(job, 4)
    assert_sound(job, [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("output", "lengths"),
    [
        ({"samples_per_shard": 10}, [10, 10, 4]),
        ({"samples_per_shard": 10, "compression": "zlib"}, [10, 10, 4]),
        ({"num_shards": 2, "compression": "gzip"}, [12, 12]),
        ({"files_per_shard": 1}, [24]),
    ],
)
def test_compact_cuts_as_the_recipe_does(job, output, lengths):
    job.use_recipe(output=output)
    nights(job, 1, 2, 3, 4)
    before = records_by_glob(job)
    succeed("compact", job.out)
    assert (shard_lengths(shardwright.open_dataset(job.out)), records_by_glob(job)) == (lengths, before)


def test_compact_leaves_full_shards_alone(job):
    job.use_recipe(output={"samples_per_shard": 4})
    nights(job, 1, 2)
    full = (job.out / "train-00000.tfrecord").stat()
    succeed("compact", job.out)
    assert (job.out / "train-00000.tfrecord").stat().st_ino == full.st_ino
    assert_sound(job, [1, 2])


@pytest.mark.parametrize("memory", [300, 1 << 20])
def test_compact_shuffles(job, monkeypatch, memory):
    for limit in ("SPILL_BYTES", "BUCKET_BYTES"):
        monkeypatch.setattr(f"transforms.write.spills.{limit}", memory)
    job.use_recipe(output={"samples_per_shard": 7})
    nights(job, 1, 2, 3)
    succeed("compact", job.out, "--shuffle")
    assert len({id // 100 for id in stored_ids(job.out)["train"][:6]}) > 1
    assert_sound(job, [1, 2, 3])


@pytest.mark.parametrize("cores", [1, 2, 5])
def test_compact_gives_the_same_shards_on_any_number_of_cores(job, cores):
    job.use_recipe(output={"samples_per_shard": 7})
    nights(job, 1, 2, 3, 4)
    before = records_by_glob(job)
    succeed("compact", job.out, f"--workers={cores}")
    assert (shard_lengths(shardwright.open_dataset(job.out)), records_by_glob(job)) == ([7, 7, 7, 3], before)


def test_compact_gives_damage_no_new_checksum(job):
    nights(job, 1, 2)
    shard = job.out / "train-00001.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    code, _, error = command("compact", job.out)
    assert code == 1 and "train-00001.tfrecord: this shard is damaged" in error
    assert (len(history(job)), litter(job.out)) == (2, [])


def test_shards_that_are_named_by_source_are_not_merged(job):
    job.use_recipe(output={"names": "{stem}-{index}.tfrecord"})
    nights(job, 1, 2)
    code, _, error = command("compact", job.out)
    assert code == 2 and "output.names" in error


def test_numbered_tasks_go_on_after_both(job):
    def run_tasks(*flags):
        return [job.run(f"--task={task}", "--n-tasks=2", *flags)["files_added"] for task in (0, 1)]

    for numbers in ([1, 7], [2, 8], [3, 9]):
        job.add(*numbers)
        run_tasks()
    succeed("rollback", job.out, "--to=4")
    succeed("compact", job.out)
    assert (run_tasks(), len(list(job.out.glob("*.tfrecord")))) == ([0, 0], 2)
    assert_sound(job, [1, 2, 7, 8])
    assert run_tasks("--rebuild") == [3, 3]
    assert_sound(job, [1, 2, 3, 7, 8, 9])


@given(
    st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=8), max_size=6),
    st.integers(1, 9),
    st.integers(1, 99),
)
def test_shards_are_as_full_as_the_limits_allow(lengths, most_records, most_bytes):
    left = [length for run in lengths for length in run]
    for records in np.diff(shard_bounds((np.cumsum([0, *run]) for run in lengths), most_records, most_bytes)):
        assert left and records == max(1, min(most_records, sum(np.cumsum(left) <= most_bytes)))
        left = left[records:]
    assert left == []


def test_class_totals_and_order_outlive_both(job):
    job.use_recipe(weights={"label": "y", "times": "id", "classes": [1, 0]})
    nights(job, 1, 2, 3)
    succeed("rollback", job.out, "--to=2")
    succeed("compact", job.out)
    ids = np.array(ids_of(1, 2))
    right = [(name, ids.sum() / (2 * ids[ids % 3 // 2 == name].sum())) for name in (1, 0)]
    assert list(shardwright.open_dataset(job.out).class_weights().items()) == right


def test_stratified_groups_stay_in_their_splits(job):
    splits = {"fractions": {"train": 0.5, "test": 0.5}, "stratify": True, "by": "patient"}
    job.use_recipe(weights={"label": "y"}, splits=splits)
    for number in range(1, 6):
        write_source(job.raw / f"{number}.npz", number, patient=np.roll(np.arange(6), number))
        job.run()
        succeed("compact", job.out)
    dataset = shardwright.open_dataset(job.out)
    train, test = ({int(sample["patient"]) for sample in dataset.samples(split)} for split in dataset.splits)
    assert train and test and train.isdisjoint(test)


def test_a_shuffling_compact_holds_the_size_limit_with_uneven_records(job):
    lengths = np.random.default_rng(0).choice([10, 3000], 200, p=[0.9, 0.1])
    job.add_text("a.csv", "id,text\n" + "".join(f"{n},{'a' * size}\n" for n, size in enumerate(lengths)))
    job.run("--shard-size=8KiB")
    succeed("compact", job.out, "--shuffle")
    assert max(path.stat().st_size for path in job.out.glob("*.tfrecord")) <= 8192
    assert job.ids() == list(range(200))
