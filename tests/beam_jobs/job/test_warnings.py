import json
import logging

import numpy as np
import pytest
import yaml

import shardwright
from beam_jobs.cli.main import _Formatter, main
from beam_jobs.convert import convert
from shardwright.io import storage
from tests.beam_jobs.job.nightly import ids_of, litter, write_source

FORGED = "a\nerror: forged\x1b[2J"


def test_an_ordinary_strict_run_has_no_warnings(job):
    job.add(1, 2, 3)
    assert job.run("--strict", "--label=y", "--split=train=0.8,test=0.2")["warnings"] == []


def test_renumbered_classes_warn_and_stop_a_strict_run(job):
    write_source(job.raw / "1.npz", 1, y=["muon", "pion"] * 3)
    job.run("--label=y")
    write_source(job.raw / "2.npz", 2, y=["tau"] * 6)
    assert job.run("--label=y", "--strict")["warnings"] == []
    write_source(job.raw / "3.npz", 3, y=["electron"] * 6)
    assert "weights.classes" in job.refused("--label=y", "--strict")
    assert "weights.classes" in job.refused("--label=y", "--strict", "--dry-run")
    (warning,) = job.run("--label=y")["warnings"]
    assert "was muon, pion, tau, and is electron, muon, pion, tau" in warning


def test_gone_and_skipped_files_and_standing_warnings_pass_a_strict_run(job):
    write_source(job.raw / "1.npz", 1, y=["a", "A"] * 3)
    job.run("--label=y")
    (job.raw / "1.npz").unlink()
    write_source(job.raw / "2.npz", 2, y=["a"] * 6)
    job.add_text("3.npz", "no archive")
    gone, spelling, skipped = job.run("--label=y", "--strict", "--skip-bad=1")["warnings"]
    assert "gone" in gone and "spelling" in spelling and "set aside" in skipped


def test_the_summary_has_warnings_that_the_logger_does_not_show(job, caplog):
    caplog.set_level(logging.ERROR, "shardwright")
    write_source(job.raw / "1.npz", 1, y=["a", "A"] * 3)
    with pytest.raises(shardwright.ShardwrightError, match="spelling"):
        convert(job.raw, job.out, label="y", strict=True)
    assert "spelling" in convert(job.raw, job.out, label="y").warnings[0]


def test_a_split_without_a_rare_class_warns(job):
    flags, ids = ["--label=y", "--split=train=0.8,test=0.2"], np.arange(200)
    np.savez(job.raw / "a.npz", id=ids, y=ids % 2)
    assert job.run(*flags)["warnings"] == []
    in_train = [sample["id"] for sample in shardwright.open_dataset(job.out).samples("train")]
    np.savez(job.raw / "a.npz", id=ids, y=np.where(np.isin(ids, in_train[:5]), 7, ids % 2))
    (warning,) = job.run(*flags, "--overwrite")["warnings"]
    assert "test has no sample of the classes 7" in warning and "stratify" in warning
    assert (
        job.run(*flags, "--overwrite", "--stratify", "--strict")["splits"]["test"]["class_counts"]["7"] == 1
    )


def test_a_repeated_flag_keeps_the_last_and_warns(job):
    job.add(1)
    summary = job.run("--workers", "2", "--strict")
    assert summary["warnings"] == ["--workers is given more than once. Only the last counts: 2."]


def test_a_name_cannot_forge_a_line(job, log):
    job.add(1)
    job.add_text(f"{FORGED}.npz", "no archive")
    error = job.refused()
    assert error.count("\n") == 1 and r"a\nerror: forged\x1b[2J" in error
    error = job.refused(f"--label={FORGED}", "--skip-bad=1")
    assert "\nerror" not in error and "\x1b" not in error
    job.run("--skip-bad=1")
    lines = [_Formatter().format(record) for record in log.records]
    assert any("forged" in line for line in lines) and all(map(str.isprintable, lines))


def test_too_many_tasks_are_refused(job):
    job.add(1)
    assert "limited to 100,000" in job.refused("--task=0", "--n-tasks=1000000000", code=2)


@pytest.mark.parametrize(("old", "new"), [("[0,4]", "[0,5]"), ('"float64"', '"int64"')])
def test_a_changed_manifest_is_found_on_opening(job, old, new):
    job.add(1)
    job.run("--label=y")
    manifest = job.out / "_shardwright/manifest-000001.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(shardwright.DamageError, match="checksum"):
        shardwright.open_dataset(job.out)


def test_rebuild_converts_everything_again(job, pipelines):
    job.add(1, 2)
    assert job.run("--rebuild")["action"] == "created"
    assert convert(job.raw, job.out, rebuild=True).action == "rebuilt"
    assert pipelines == [["01.npz", "02.npz"]] * 2
    (job.raw / "01.npz").unlink()
    assert "--drop-gone" in job.refused("--rebuild")
    job.run("--rebuild", "--drop-gone")
    assert (job.ids(), litter(job.out)) == (ids_of(2), [])


def test_a_commit_that_cannot_be_finished_is_reported_and_can_be_rebuilt(job, capsys):
    job.add(1)
    job.use_recipe(output={"names": "{split}-{index}.tfrecord", "sidecars": ["dali"]})
    job.out.mkdir()
    (job.out / "dali").mkdir()
    (job.out / "dali/train-0.idx").mkdir()
    for _ in range(2):
        code, _, error = job.attempt()
        assert code == 1 and "cannot be put in place" in error and "--rebuild" in error
    assert job.ids() == ids_of(1)
    assert main(["verify", str(job.out)]) == 1
    assert "version 1 is unfinished" in capsys.readouterr().out
    job.use_recipe()
    assert job.run("--rebuild")["version"] == 2
    assert main(["verify", str(job.out)]) == 0
    assert job.ids() == ids_of(1)


@pytest.mark.parametrize("error", [FileExistsError, TimeoutError])
def test_a_commit_whose_reply_is_lost_goes_on(job, monkeypatch, error):
    write_bytes = storage.write_bytes

    def losing_the_reply(path, data, **options):
        write_bytes(path, data, **options)
        if "manifest-" in path:
            raise error

    monkeypatch.setattr(storage, "write_bytes", losing_the_reply)
    job.add(1)
    assert job.run()["version"] == 1
    assert (job.ids(), litter(job.out)) == (ids_of(1), [])


def test_a_first_run_needs_no_right_to_list_beside_the_output(job, monkeypatch):
    list_names = storage.list_names

    def limited(folder):
        if ".out.shardwright" in folder:
            raise PermissionError(folder)
        return list_names(folder)

    monkeypatch.setattr(storage, "list_names", limited)
    job.add(1)
    assert job.run()["action"] == "created"
    assert json.loads((job.out / "_shardwright/manifest-000001.json").read_text())["format"] == 1


def test_readers_take_several_splits(job):
    job.add(1, 2, 3)
    job.run("--label=y", "--split=a=0.5,b=0.5")
    dataset = shardwright.open_dataset(job.out)
    right = [int(sample["id"]) for split in "ba" for sample in dataset.samples(split)]
    for read in (dataset.samples, dataset.random_access, dataset.to_tf):
        assert [int(sample["id"]) for sample in read(["b", "a"])] == right
    assert dataset.count(("a", "b")) == sum(dataset.class_counts(["a", "b"]).values()) == 18
    with pytest.raises(shardwright.UsageError, match="only once"):
        dataset.samples(["a", "a"])


@pytest.mark.parametrize(
    ("label", "scheme"), [(["cat", "dog"], {"cat": 2, "dgo": 3}), ([0, 1], {0: 2, 2: 3})]
)
def test_a_weight_for_a_class_that_may_be_misspelt_stops_the_run(job, label, scheme):
    write_source(job.raw / "1.npz", 1, y=label * 3)
    job.use_recipe(weights={"label": "y", "scheme": scheme})
    line = yaml.safe_load(job.refused().split("`")[1])
    job.use_recipe(weights={"label": "y", **line["weights"]})
    assert list(job.run()["class_weights"].values()) == [2, 1]
