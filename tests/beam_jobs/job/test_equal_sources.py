"""A source is known by its content after decompression, and equal files share a split."""

import bz2
import gzip
import itertools
import lzma
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardwright
from tests.beam_jobs.job.nightly import Nightly, aged, ids_of, snapshot_of, stored_ids, succeed
from transforms.read import fingerprints

PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
HALVES = ("--split", "train=0.5,test=0.5")


def table(first, stop):
    return "id,x\n" + "".join(f"{number},{number / 4}\n" for number in range(first, stop))


def packed(path, suffix=".gz", keep=False):
    target = path.with_name(path.name + suffix)
    target.write_bytes(PACKERS[suffix](path.read_bytes()))
    keep or path.unlink()
    return aged(target)


@given(st.binary(min_size=1, max_size=40), st.sets(st.integers(1, 50), min_size=1))
def test_a_prefix_has_the_fingerprint_of_a_file_that_ends_there(tmp_path, monkeypatch, data, sizes):
    monkeypatch.setattr(fingerprints, "FINGERPRINT_PIECE", 8)
    monkeypatch.setattr(fingerprints, "SMALL_FILE", 8)
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    found = list(fingerprints.prefixes(str(tmp_path / "a.gz"), [*sorted(sizes), sys.maxsize]))
    assert [each.size for each in found] == sorted({min(size, len(data)) for size in [*sizes, 99]})
    for each in found:
        (tmp_path / "start").write_bytes(data[: each.size])
        assert each.digests == (fingerprints.fingerprint(str(tmp_path / "start")),)
        assert each.is_whole == (each.size == len(data))


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_source_that_is_compressed_later_stays_one_source(job, suffix):
    path = job.add_text("a.csv", table(0, 50))
    job.run()
    packed(path, suffix)
    summary = job.run()
    assert (summary["action"], summary["gone"]) == ("nothing", [])
    job.add_text("b.csv", table(50, 60))
    job.run()
    (job.raw / f"a.csv{suffix}").unlink()
    job.add_text("renamed.csv", table(0, 50))
    assert job.run()["action"] == "nothing"
    assert job.ids() == list(range(60))


@pytest.mark.parametrize("first_run", [True, False])
def test_a_file_beside_its_compressed_form_is_converted_once(job, first_run):
    path = job.add_text("a.csv", table(0, 50))
    first_run or job.run(*HALVES)
    copy = packed(path, keep=True)
    assert job.run(*HALVES, "--strict")["copies"] == {str(copy): str(path)}
    assert job.ids() == list(range(50))


def test_a_source_that_is_edited_and_compressed_has_changed(job):
    job.add_text("a.csv", table(0, 50))
    job.run()
    packed(job.add_text("a.csv", table(1, 50)))
    assert "a.csv.gz takes the place of" in job.refused()
    job.run("--overwrite")
    assert job.ids() == list(range(1, 50))


@pytest.mark.parametrize("compress", [False, True])
def test_a_source_that_is_renamed_and_grown_has_changed(job, compress):
    old = job.add_text("a.csv", table(0, 50))
    job.run()
    old.unlink()
    new = job.add_text("b.csv", table(0, 51))
    compress and packed(new)
    assert f"was converted as {old}, and has grown" in job.refused()
    job.run("--overwrite")
    assert job.ids() == list(range(51))


def test_a_file_has_not_grown_from_one_that_was_only_its_header(job):
    job.add_text("a.csv", table(0, 5))
    empty = job.add_text("b.csv", table(0, 0))
    job.run()
    empty.unlink()
    job.add_text("c.csv", table(5, 9))
    assert job.run()["action"] == "appended"


def test_a_copy_is_listed_until_it_changes_or_is_asked_for(job, pipelines):
    path = job.add_text("a.csv", table(0, 20))
    copy = job.add_text("a (1).csv", table(0, 20))
    assert job.run()["copies"] == {str(copy): str(path)}
    assert job.run()["copies"] == {str(copy): str(path)}
    assert (len(pipelines), job.ids()) == (1, list(range(20)))
    job.add_text("a (1).csv", table(20, 30))
    assert job.run()["copies"] == {}
    job.add_text("c.csv", table(20, 30))
    assert job.run()["action"] == "nothing"
    succeed("compact", job.out)
    assert (job.run()["action"], len(pipelines), job.ids()) == ("nothing", 3, list(range(30)))
    job.use_recipe(source={"copies": "keep"})
    assert job.run()["action"] == "appended"
    assert job.ids() == sorted([*range(30), *range(20, 30)])


def test_a_copy_takes_the_place_of_an_original_that_goes(job):
    path = job.add_text("a.csv", table(0, 20))
    job.add_text("a (1).csv", table(0, 20))
    job.run()
    path.unlink()
    assert job.run()["gone"] == []
    job.run("--rebuild")
    assert job.ids() == list(range(20))


def test_a_rollback_keeps_out_the_copies_too(job):
    job.add(0)
    job.run()
    shutil.copy2(*job.add(1), job.raw / "copy.npz")
    job.run()
    succeed("rollback", job.out, "--to", 1)
    job.run()
    assert job.ids() == ids_of(0)


def test_copies_among_many_small_files(job, with_beam):
    paths = job.add(*range(260))
    for number in (0, 7, 8, 9, 100, 259):
        shutil.copy2(paths[number], job.raw / f"{number + 3:02d} again.npz")
    assert len(job.run()["copies"]) == 6
    assert job.ids() == ids_of(*range(260))
    records = shardwright.open_dataset(job.out).random_access("train")
    for number in range(0, len(records), 5):
        assert records.origin(number)[0] == str(paths[records[number]["id"] // 100])
    assert len(snapshot_of(job.out).sources) == 260


def test_equal_files_with_other_values_in_their_paths_are_no_copies(job):
    for site in "ab":
        (job.raw / site).mkdir()
        job.add_text(f"{site}/t.csv", table(0, 40))
    job.run(*HALVES, inputs=[f"{job.raw}/{{site}}/*.csv"])
    splits = stored_ids(job.out)
    assert job.ids() == sorted([*range(40)] * 2)
    assert not set(splits["train"]) & set(splits["test"])


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["new", "copy", "compress", "rename", "grow", "run"]), max_size=8), st.randoms()
)
def test_no_mishap_with_files_doubles_or_loses_a_sample(tmp_path_factory, steps, random):
    job, ids = Nightly(tmp_path_factory.mktemp("mishaps")), itertools.count(0, 10)
    job.add_text("first.csv", table(-5, 0))
    expected = set(range(-5, 0))
    for number, step in enumerate(["run", *steps, "run"]):
        path, name = random.choice(sorted(job.raw.glob("*.csv")) or [None]), f"{number}.csv"
        is_alone = path and len(set(contents_of(job.raw))) == len(list(job.raw.iterdir()))
        if step == "run":
            if job.attempt()[0]:
                job.run("--overwrite")
            assert job.ids() == sorted(expected)
        elif step == "new" or path is None:
            job.add_text(name, table(first := next(ids), first + 5))
            expected |= set(range(first, first + 5))
        elif step == "copy":
            shutil.copy(path, job.raw / name)
        elif step == "compress":
            packed(path, keep=random.random() < 0.5)
        elif step == "rename":
            path.rename(job.raw / name)
        elif is_alone:
            job.add_text(name, f"{path.read_text()}{(row := next(ids))},0.5\n")
            path.unlink()
            expected.add(row)


def contents_of(folder):
    return [
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in folder.iterdir()
    ]


def picture(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((2, 2), number, np.uint8)).save(path)


def pictures_by_split(output, name="image"):
    dataset = shardwright.open_dataset(output)
    return [[bytes(sample[name]) for sample in dataset.samples(split)] for split in ("train", "test")]


@pytest.mark.parametrize("flags", [(), ("--stratify",)])
def test_equal_images_are_kept_in_one_split_also_on_an_append(job, flags):
    for night in range(2):
        for number in range(40):
            picture(job.raw / "ab"[number % 2] / f"{night}-{number}.png", number % 20)
        job.run(*HALVES, "--label", "label", *flags, inputs=[f"{job.raw}/{{label}}/*.png"])
    train, test = pictures_by_split(job.out)
    assert len(train) + len(test) == 80
    assert train and test and not set(train) & set(test)


def test_equal_images_share_a_split_whatever_their_masks(job):
    for number in range(40):
        picture(job.raw / "images" / f"{number}.png", number % 20)
        picture(job.raw / "masks" / f"{number}.png", number // 20)
    patterns = {"mask": "raw/masks/{id}.png", "image": "raw/images/{id}.png"}
    job.use_recipe(source={"files": patterns}, weights={"label": "mask"})
    job.run(*HALVES, inputs=[])
    train, test = pictures_by_split(job.out)
    assert len(train) + len(test) == 40
    assert train and test and not set(train) & set(test)


def test_rows_that_load_equal_files_share_a_split_also_on_an_append(job):
    for number in range(40):
        picture(job.raw / f"{number}.png", number % 20)
    job.use_recipe(features={"image": {"load": "bytes"}, "id": None})
    for night in range(2):
        rows = "".join(f"{night}{row},{(row + 7 * night) % 40}.png\n" for row in range(60))
        job.add_text(f"{night}.csv", f"id,image\n{rows}")
        job.run(*HALVES, inputs=[f"{job.raw}/*.csv"])
    train, test = pictures_by_split(job.out)
    assert len(train) + len(test) == 120
    assert train and test and not set(train) & set(test)


def test_equal_files_in_the_users_own_splits_get_a_warning(job):
    for split in ("train", "test"):
        picture(job.raw / split / "0.png", 1)
    (warning,) = job.run(inputs=[f"{job.raw}/{{split}}/*.png"])["warnings"]
    assert f"{job.raw}/test/0.png = {job.raw}/train/0.png" in warning


def test_a_rebuild_sets_no_converted_source_aside_without_drop_gone(job):
    for number in range(3):
        job.add_text(f"{number}.csv", table(number * 5, number * 5 + 5))
    job.run()
    shutil.copytree(job.out, job.base / "first")
    job.add_text("3.csv", "id,x,z\n20,1.5,1\n21,2.5,0\n")
    job.use_recipe(features=["id", "z"])
    assert job.run("--overwrite", "--skip-bad=5")["files_skipped"] == 0
    assert job.ids() == [*range(15), 20, 21]
    job.out = job.base / "first"
    job.use_recipe(features=["id", "z"], weights={"label": "z"})  # So it cannot be optional.
    assert "would set aside 3 converted files" in job.refused("--overwrite", "--skip-bad=5")
    job.run("--overwrite", "--skip-bad=5", "--drop-gone")
    assert job.ids() == [20, 21]


def test_a_night_that_only_sets_a_file_aside_is_no_append(job):
    job.add(0)
    job.run()
    bad = job.add_text("bad.npz", "")
    summary = job.run("--skip-bad=1")
    assert (summary["action"], summary["newly_skipped"]) == ("set_aside", [str(bad)])
    summary = job.run("--skip-bad=1")
    assert (summary["action"], summary["newly_skipped"]) == ("nothing", [])
