"""`delete` and `expire`."""

import gzip
import json
import os
import shutil
import time
import zlib
from dataclasses import astuple
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import shardwright
from shardwright.format import source_lists
from tests.beam_jobs.job.nightly import Nightly, command, contents, ids_of, litter, succeed, write_source
from tests.beam_jobs.job.test_upkeep import history, nights, records_by_glob
from tests.helpers import tf_records

SUBJECT = "Zaphod"


def delete(job, *flags):
    return json.loads(succeed("delete", job.out, "--json", *flags))


def failure(*words):
    code, _, error = command(*words)
    assert code and "Traceback" not in error
    return error


def table(job, name, *subjects, first=0):
    rows = (f"{first + n},{subject},{n % 2}\n" for n, subject in enumerate(subjects))
    return job.add_text(name, "id,subject,y\n" + "".join(rows))


def traces(job, text=SUBJECT):
    def plain(data):
        return zlib.decompress(data, 47) if data[:2] == b"\x1f\x8b" else data

    return [name for name, data in contents(job.out).items() if text in name or text.encode() in plain(data)]


def assert_as_fresh(job, fresh):
    """Compare all that a reader is told with a first run over what remains."""
    ours, theirs = shardwright.open_dataset(job.out), shardwright.open_dataset(fresh)
    assert (sorted(ours.splits), ours.class_weights()) == (
        sorted(theirs.splits),
        pytest.approx(theirs.class_weights()),
    )
    for split in ours.splits:
        assert ours.class_counts(split) == theirs.class_counts(split)
        for name, found in ours.statistics(split).items():
            assert astuple(found)[:8] == pytest.approx(astuple(theirs.statistics(split)[name])[:8])
        records = [
            sorted(r for p in out.glob(f"{split}-*") for r in tf_records(p)) for out in (job.out, fresh)
        ]
        assert records[0] == records[1]
    succeed("verify", job.out)
    assert litter(job.out) == []


@pytest.mark.parametrize("output", [{"samples_per_shard": 4}, {"shuffle": True, "compression": "gzip"}])
@pytest.mark.parametrize("weights", [{}, {"times": "id"}, {"label": "x", "column": 0, "bins": [0, 30, 40]}])
def test_what_remains_is_as_a_first_run_gives_it(job, output, weights):
    recipe = {
        "weights": {"label": "y"} | weights,
        "splits": {"fractions": {"train": 0.6, "test": 0.4}},
        "output": output | {"statistics": True},
    }
    job.use_recipe(**recipe)
    job.add(1, 2, 3)
    job.run()
    nights(job, 4, 5)
    assert delete(job, "--source=02.npz", "--source", job.raw / "04*")["samples"] == 12
    assert delete(job, "--where=id % 100 == 5 or id == 300")["samples"] == 4
    fresh = Nightly(job.base / "fresh")
    fresh.use_recipe(**recipe, where="id % 100 != 5 and id != 300")
    fresh.add(1, 3, 5)
    fresh.run()
    assert_as_fresh(job, fresh.out)
    for words in [(), ("compact",), ("compact", "--shuffle")]:
        if words:
            succeed(*words, job.out)
        samples = shardwright.open_dataset(job.out, cache=job.base / "cache").random_access("train")
        for index, sample in enumerate(samples):
            assert samples.origin(index) == (
                str(job.raw / f"{sample['id'] // 100:02d}.npz"),
                sample["id"] % 100,
            )
        assert job.run()["action"] == "nothing"
    job.run("--rebuild")
    assert_as_fresh(job, fresh.out)


@pytest.mark.parametrize("weights", [{}, {"feature": "w", "scheme": {0: 1, 1: 2}}])
def test_padding_is_in_no_count(job, weights):
    def run(job, *numbers):
        job.use_recipe(explode={"tiles": [4, 4], "edge": "pad"}, weights={"label": "mask"} | weights)
        for number in numbers:
            pixels = np.random.default_rng(number).integers(1, 9, (6, 7))
            np.savez(job.raw / f"{number}.npz", x=pixels, mask=pixels % 2)
        job.run()
        return shardwright.open_dataset(job.out)

    run(job, 1, 2, 3)
    delete(job, "--source=2.npz")
    ours, theirs = shardwright.open_dataset(job.out), run(Nightly(job.base / "fresh"), 1, 3)
    assert ours.class_counts("train") == theirs.class_counts("train")
    if not weights:
        assert astuple(ours.statistics("train")["x"])[:8] == pytest.approx(
            astuple(theirs.statistics("train")["x"])[:8]
        )


@pytest.mark.parametrize("flag", [f"--where=subject == '{SUBJECT}'", f"--source={SUBJECT}*"])
@pytest.mark.parametrize("long_lists", [False, True])
def test_no_byte_of_the_subject_is_left_and_none_comes_back(job, monkeypatch, log, flag, long_lists):
    for limit in ("MOST_INLINE", "ALWAYS_INLINE") if long_lists else ():
        monkeypatch.setattr(source_lists, limit, 0)
    job.use_recipe(weights={"label": "subject"}, splits={"column": "subject"}, output={"statistics": True})
    job.flags.append("--skip-bad=1")
    own = table(job, f"{SUBJECT}.csv", SUBJECT, SUBJECT, first=777001)
    table(job, "b.csv", "train", "train", *[SUBJECT] * ("where" in flag))
    shutil.copy(own, job.raw / f"{SUBJECT} (1).csv")
    job.run()
    own.touch()
    table(job, "c.csv", "train", first=10)
    job.add_text("d.csv", "other,columns\n1,2\n")  # Its reason names the dataset's first source.
    job.run()
    for folder in ("logs", "staging-3"):
        (job.out / "_shardwright" / folder).mkdir()
        (job.out / "_shardwright" / folder / "left").write_text(SUBJECT)
    delete(job, flag)
    assert traces(job)
    succeed("expire", job.out, "--keep=1")
    assert (traces(job), traces(job, "777001"), litter(job.out)) == ([], [], [])
    table(job, "e.csv", "train", first=20)
    (job.raw / "renamed.csv.gz").write_bytes(gzip.compress(own.read_bytes()))
    for flags in ([], ["--rebuild"]):
        log.clear()
        summary = job.run(*flags)
        assert (job.ids(), traces(job)) == ([0, 1, 10, 20], [])
        assert SUBJECT not in f"{summary} {log.text}"


def test_what_later_files_must_agree_with_quotes_no_sample(job):
    job.use_recipe(splits={"fractions": {"train": 1}, "by": "code"})
    job.add_text("a.csv", "id,code\n0,777.1\n1,250.1\n")
    job.run()
    delete(job, "--where=id == 0")
    succeed("expire", job.out, "--keep=1")
    assert traces(job, "777.1") == []
    job.add_text("b.csv", "id,code\n2,250.10\n")
    assert "'250.10' for the number 250.1, and the dataset has something else" in job.refused()


def test_expire_names_what_it_may_not_erase_and_keeps_the_log_of_a_later_failure(job):
    nights(job, 1, 2)
    delete(job, "--source=01.npz")
    report, log = job.out / "report.html", job.out / "_shardwright/logs/a.log"
    report.touch()
    log.parent.mkdir()
    log.touch()
    os.utime(log, (time.time() + 60,) * 2)
    assert json.loads(succeed("expire", job.out, "--keep=1", "--json"))["other_files"] == [str(report)]
    assert report.exists() and log.exists()


@pytest.mark.parametrize("loads", [False, True])
def test_a_deleted_source_stays_out_of_a_root_that_has_moved(job, loads):
    for number in (1, 2):
        np.save(job.raw / f"{number}.npy", np.arange(3) + number)
        job.add_text(f"{number}.csv", f"id,x\n{number},{number}.npy\n")
    job.use_recipe(features={"id": {}, "x": {"load": "array"} if loads else {}})
    job.run(inputs=[job.raw / "*.csv"])
    delete(job, "--source=2.csv")
    job.raw = job.raw.rename(job.base / "moved")
    if not loads:
        job.add_text("2.csv", "id,x\n2,2.npy\n3,3.npy\n")
    for flags in ([], ["--rebuild"]):
        assert "--forget-deleted" in job.run(*flags, inputs=[job.raw / "*.csv"])["warnings"][0]
        assert job.ids() == [1]
    job.add_text("2.csv", "id,x\n3,2.npy\n")
    job.run(inputs=[job.raw / "*.csv"])
    assert job.ids() == [1, 3]


def test_an_outlier_that_is_deleted_leaves_exact_totals(job):
    job.use_recipe(weights={"label": "y", "times": "w"}, output={"samples_per_shard": 2})
    job.add_text("a.csv", "id,y,w\n0,0,0.5\n1,1,2.5\n2,0,1.5\n")
    job.add_text("b.csv", "id,y,w\n3,0,1e30\n")
    job.run()
    delete(job, "--source=b.csv")
    assert shardwright.open_dataset(job.out).class_weights() == {0: 4.5 / 4, 1: 4.5 / 5}


def test_no_removal_leaves_a_class_without_a_positive_total(job):
    job.use_recipe(weights={"label": "y", "times": "w"})
    job.add_text("a.csv", "id,y,w\n0,0,1.5\n1,0,-1.5\n2,1,1.5\n")
    other = job.add_text("b.csv", "id,y,w\n3,0,2.5\n")
    job.run()
    assert "must be positive" in failure("delete", job.out, "--source=b.csv")
    other.unlink()
    assert "must be positive" in job.refused("--drop-gone")


def test_drop_gone_never_empties_a_dataset(job):
    path, _ = table(job, "a.csv", "ant"), table(job, "b.csv")
    job.run()
    path.unlink()
    assert "none would be left" in job.refused("--drop-gone")


def test_shards_that_are_named_after_their_sources_follow_them(job):
    job.use_recipe(output={"names": "{folder}/{stem}-{index}.tfrecord", "sidecars": ["dali"]})
    paths = [write_source(job.raw / name / "a.npz", n) for n, name in enumerate([SUBJECT, *"bcd"], 1)]
    job.run()
    delete(job, "--source", SUBJECT)
    succeed("expire", job.out, "--keep=1")
    assert (traces(job), litter(job.out)) == ([], [])
    write_source(paths[1], 7)
    paths[2].unlink()
    job.run("--overwrite", "--drop-gone")
    assert (job.ids(), litter(job.out)) == (ids_of(4, 7), [])
    succeed("rollback", job.out, "--to=3")
    assert (job.ids(), litter(job.out)) == (ids_of(2, 3, 4), [])


def test_one_edited_source_is_replaced_when_it_is_the_only_input(job, pipelines):
    (job.raw / "march").mkdir()
    job.flags = ["--label=subject", "--strict"]
    table(job, "a.csv", "bee")
    table(job, "march/b.csv", "ant", first=10)
    job.run()
    summary = job.run("--overwrite", inputs=[table(job, "march/b.csv", "ant", "ant", first=20)])
    assert (summary["samples_deleted"], pipelines[1:], job.ids()) == (1, [["march/b.csv"]], [0, 20, 21])
    assert job.run()["action"] == "nothing"
    (job.raw / "march/b.csv").unlink()
    assert "numbers of others" in job.refused("--drop-gone")


@pytest.mark.parametrize("loaded", [["x"], ["x", "mask"]], ids=str)
def test_the_files_that_deleted_rows_load_are_forgotten_and_the_others_watched(job, loaded):
    for number, (name, column) in enumerate(product(["a", SUBJECT], loaded)):
        np.save(job.raw / f"{name}_{column}.npy", np.arange(3) + number)
    job.add_text("t.csv", f"id,x,mask\n0,a_x.npy,a_mask.npy\n1,{SUBJECT}_x.npy,{SUBJECT}_mask.npy\n")
    job.use_recipe(features={"id": {}} | {column: {"load": "array"} for column in loaded})
    inputs, watched = [job.raw / "t.csv"], job.raw / f"a_{loaded[-1]}.npy"
    job.run(inputs=inputs)
    delete(job, "--where=id == 1")
    for number, flags in enumerate([[], ["--rebuild"]], 5):
        job.run(*flags, inputs=inputs)
        succeed("expire", job.out, "--keep=1")
        assert (job.ids(), traces(job)) == ([0], [])
        np.save(watched, np.arange(3) + number)
        assert f"{watched} has changed" in job.refused(inputs=inputs)


@pytest.mark.parametrize("format", [1, 2])
def test_a_dataset_of_an_earlier_release_takes_delete_and_expire(tmp_path, format):
    folder = shutil.copytree(Path(__file__).parents[2] / f"release/format_{format}", tmp_path / "copy")
    job = Nightly(folder)
    job.out, job.flags = folder / "dataset", ["--recipe", folder / "recipe.yaml"]
    first, *others = job.ids()
    assert delete(job, f"--where=id == {first}")["samples"] == 1
    succeed("expire", job.out, "--keep=1")
    succeed("verify", job.out)
    assert (job.run(inputs=[])["action"], job.ids(), litter(job.out)) == ("nothing", others, [])
    job.run("--rebuild", inputs=[])
    assert first not in job.ids() and set(others) <= set(job.ids())


def test_only_the_shards_that_hold_a_sample_are_rewritten(job):
    job.use_recipe(output={"samples_per_shard": 3, "sidecars": ["dali"]})
    nights(job, 1, 2)
    (job.out / "_shardwright/staging").mkdir()
    (job.out / "_shardwright/staging/finished.shard").touch()  # For a stopped run to go on with.
    before, reader = contents(job.out), shardwright.open_dataset(job.out).random_access("train")
    inodes = [path.stat().st_ino for path in sorted(job.out.glob("*.tfrecord"))]
    planned = delete(job, "--where=id == 104", "--dry-run")
    assert contents(job.out) == before
    done = delete(job, "--where=id == 104")
    assert planned | {"version": 3, "dry_run": False} == done
    name = "train-00001.tfrecord"
    assert (done["shards"], done["bytes"]) == (1, len(before[name]) - (job.out / name).stat().st_size)
    now = [path.stat().st_ino for path in sorted(job.out.glob("*.tfrecord"))]
    assert [a == b for a, b in zip(inodes, now, strict=True)] == [True, False, True, True]
    assert len((job.out / "dali/train-00001.idx").read_text().splitlines()) == 2
    assert reader[9]["id"] == 203
    with pytest.raises(shardwright.ShardwrightError, match="Open the dataset again"):
        reader[4]


def test_the_last_shard_takes_the_number_of_one_that_goes(job):
    nights(job, 1, 2, 3)
    delete(job, "--source=01.npz")
    nights(job, 4)
    assert sorted(path.name for path in job.out.glob("*.tfrecord")) == [
        f"train-0000{n}.tfrecord" for n in range(3)
    ]
    assert [int(s["id"]) for s in shardwright.open_dataset(job.out).samples("train")] == ids_of(2, 3, 4)
    assert json.loads((job.out / "dataset_info.json").read_text())["splits"][0]["shardLengths"] == ["6"] * 3


def test_it_can_be_undone_and_redone_until_it_expires(job):
    nights(job, 1, 2, 3)
    before = records_by_glob(job)
    delete(job, "--where=id == 100 or id // 100 == 2")
    after = records_by_glob(job)
    for version, records in [(3, before), (4, after), (3, before), (4, after)]:
        succeed("rollback", job.out, "--to", version)
        assert (records_by_glob(job), job.run()["action"], litter(job.out)) == (records, "nothing", [])
    planned = json.loads(succeed("expire", job.out, "--keep=1", "--dry-run", "--json"))
    size = sum(map(len, (files := contents(job.out)).values()))
    succeed("expire", job.out, "--keep=1")
    assert planned["bytes"] == size - sum(
        len(data) for name, data in contents(job.out).items() if name in files
    )
    assert (planned["versions"], planned["samples"], traces(job, "02.npz")) == (7, 18, [])
    assert [(v["version"], v["action"], v["total_samples"]) for v in history(job)] == [
        (8, "rolled back", 11),
        (9, "expired", 11),
    ]
    assert "has expired" in failure("rollback", job.out, "--to=3")
    assert "Removed 0 versions" in succeed("expire", job.out, "--keep=1")
    assert len(job.ids(version=8)) == 11
    with pytest.raises(shardwright.ShardwrightError, match="has expired"):
        job.ids(version=4)


def test_expire_keeps_what_the_newest_versions_need(job):
    nights(job, 1, 2, 3)
    delete(job, "--source=01.npz")
    delete(job, "--source=02.npz")
    succeed("expire", job.out, "--keep=2")
    succeed("rollback", job.out, "--to=4")
    assert (job.ids(), litter(job.out), traces(job, "01.npz")) == (ids_of(2, 3), [], [])
    assert "has expired" in failure("rollback", job.out, "--to=3")


def test_a_rollback_to_before_a_source_came_does_not_bring_it_back(job):
    nights(job, 1, 2)
    delete(job, "--source=02.npz")
    succeed("rollback", job.out, "--to=1")
    job.run("--rebuild")
    assert job.ids() == ids_of(1)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--where=id < 0", "matches nothing"),
        ("--source=raw", "matches nothing"),
        ("--where=id > 0", "matches all 12 samples"),
        ("--source=*", "matches all 12 samples"),
        ("--where=idd == 1", "Did you mean"),
        ("--where=id", "must be true or false"),
    ],
)
def test_it_stops_and_changes_nothing(job, flag, cause):
    nights(job, 1, 2)
    before = contents(job.out)
    assert cause in failure("delete", job.out, flag)
    assert contents(job.out) == before


def test_rows_stay_out_of_a_file_that_moves_or_grows_and_an_edit_stops(job):
    path = table(job, "a.csv", "a", SUBJECT, "c")
    job.run()
    delete(job, f"--where=subject == '{SUBJECT}'")
    path.rename(job.raw / "b.csv")
    job.run("--rebuild")
    table(job, "b.csv", "a", SUBJECT, "c", "d")
    assert job.run("--overwrite")["counters"] == {"samples dropped as deleted or unlabelled": 1}
    assert job.ids() == [0, 2, 3]
    job.use_recipe(source={"csv": {"skip_after_header": 1}})
    assert "may renumber" in job.refused("--overwrite")
    job.flags = []
    table(job, "b.csv", "a", "c", "d")
    assert "--forget-deleted" in job.refused("--overwrite")
    job.run("--overwrite", "--forget-deleted")
    job.run("--rebuild")
    assert job.ids() == [0, 1, 2]


def test_a_new_sample_that_shares_only_one_file_with_a_deleted_one_is_converted(job):
    def add(case, number):
        np.save(job.raw / f"y_{case}.npy", np.ones(1, int))
        np.save(job.raw / f"id_{case}.npy", np.array([number]))

    job.use_recipe(source={"files": {"y": "raw/y_{case}.npy", "id": "raw/id_{case}.npy"}})
    add("a", 1)
    add("b", 2)
    job.run(inputs=[])
    delete(job, "--source=y_b.npy")
    add("c", 3)
    add("b again", 2)
    job.run(inputs=[])
    assert job.ids() == [1, 3]


@pytest.mark.parametrize("splits", [{}, {"splits": {"folds": 2}}])
def test_a_file_with_arrays_for_each_split_loses_no_other_row_in_a_rebuild(job, splits):
    job.use_recipe(**splits)
    train, test = np.arange(5), np.arange(10, 14)
    np.savez(job.raw / "a.npz", id_train=train, y_train=train % 2, id_test=test, y_test=test % 2)
    job.run()
    delete(job, "--where=id in [1, 12]")
    job.run("--rebuild")
    assert job.ids() == [0, 2, 3, 4, 10, 11, 13]


def test_it_warns_if_classes_get_other_numbers(job, log):
    table(job, "a.csv", "ant", "bee", "cat")
    job.run("--label=subject")
    delete(job, "--where=subject == 'cat'")
    assert "numbers of others" not in log.text
    delete(job, "--where=subject == 'ant'")
    assert "numbers of others" in log.text


def test_other_content_at_a_deleted_path_waits_for_a_word(job):
    nights(job, 1, 2)
    delete(job, "--source=02.npz")
    write_source(job.raw / "02.npz", 3)
    assert "--forget-deleted" in job.run()["warnings"][0]
    job.run("--forget-deleted")
    job.run("--rebuild")
    assert job.ids() == ids_of(1, 3)


def test_stored_weights_stay_right_or_it_is_refused(job):
    job.use_recipe(weights={"label": "y", "feature": "w", "scope": "shard"}, output={"files_per_shard": 1})
    nights(job, 1, 2)
    assert "would be wrong" in failure("delete", job.out, "--where=id == 100")
    delete(job, "--source=01.npz")
    job.use_recipe(weights={"label": "y", "feature": "w"})
    job.run("--overwrite")
    assert "would be wrong" in failure("delete", job.out, "--where=id == 200")
    assert (job.ids(), litter(job.out)) == (ids_of(2), [])


def test_numbered_tasks_go_on(job):
    def run_tasks(*flags):
        return [job.run(f"--task={task}", "--n-tasks=2", *flags)["files_added"] for task in (0, 1)]

    job.add(1, 2, 7, 8)
    run_tasks()
    delete(job, "--where=id // 100 == 2 or id == 700")
    (job.raw / "08.npz").unlink()
    job.add(9)
    assert run_tasks("--drop-gone") == [0, 1]
    expected = [id for id in ids_of(1, 7, 9) if id != 700]
    for step in (lambda: run_tasks("--rebuild"), lambda: succeed("compact", job.out), run_tasks):
        assert (job.ids(), litter(job.out)) == (expected, [])
        step()


def test_on_beam(job, with_beam):
    job.use_recipe(weights={"label": "y"}, output={"samples_per_shard": 4})
    job.add(1, 2)
    job.run()
    delete(job, "--where=id < 105", "--workers=2")
    succeed("compact", job.out, "--shuffle", "--workers=2")
    assert (job.ids(), litter(job.out)) == ([105, *ids_of(2)], [])
    shard = job.out / "train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert "train-00000.tfrecord: this shard is damaged" in failure("delete", job.out, "--where=id == 105")
