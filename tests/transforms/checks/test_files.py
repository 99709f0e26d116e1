"""Doubts about a listing. Each line that a stop offers is followed, and must work."""

import pickle

import numpy as np
import pytest

from tests.transforms.checks.readings import converted, noise, save_h5, save_pictures, sizes, stop, total
from tests.transforms.read.trees import keys, recipe_of, save, touch
from transforms.checks.paths import doubts_about_paths
from transforms.recipe.placeholders import compile_pattern

CLASSES = {"source": {"path": "raw/{split}/{label}/*"}, "weights": {"label": "label"}}


def save_tables(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"x,y\n{number},0\n{number},1\n")


@pytest.mark.parametrize("names", [("images", "masks"), ("noisy", "clean"), ("a/x_{}", "b/y_{}")])
def test_images_beside_masks(job, names):
    files = {name.format(n) for name in names for n in range(3)}
    for n, name in enumerate(files):
        save(job.raw / f"{name}.npy", noise((5, 4, 4), n))
    _, (joined, apart) = stop(job)
    assert 2 * total(joined) == total(apart) == 5 * len(files)


@pytest.mark.parametrize(
    ("names", "path", "expected"),
    [
        (["train.csv", "test.csv"], "raw", {"train": 2, "test": 2}),
        (["train/a.csv", "train/b.csv", "val/a.csv"], "raw", {"train": 4, "val": 2}),
        (["train/train_0.csv", "test/test_0.csv"], "raw", {"train": 2, "test": 2}),
        (["a_b_train.csv", "c_train.csv", "d_val.csv"], "raw/*.csv", {"train": 4, "val": 2}),
        (["train/u/a.csv", "test/u/a.csv"], "raw/*/{site}/*", {"train": 2, "test": 2}),
        (["train.csv", "test.csv"], "raw/{part}.csv", {"train": 2, "test": 2}),
    ],
)
def test_files_named_like_splits(job, names, path, expected):
    save_tables(job.raw, *names)
    _, (parted, together) = stop(job, source={"path": path})
    assert (sizes(parted), sizes(together)) == (expected, {"train": 2 * len(names)})


def test_a_training_split_of_another_name(job):
    for n, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        (job.raw / name).write_bytes(pickle.dumps({"data": np.full((3, 2), n), "labels": [0, 1, 1]}))
    _, (parted, _) = stop(job, source={"path": "raw/*_*"}, weights={"label": "labels"})
    assert sizes(parted) == {"data": 6, "test": 3}


def test_splits_are_no_classes(job):
    save_pictures(job.raw, "train/cat/1.png", "train/dog/2.png", "test/cat/3.png")
    _, (parted, _) = stop(job, source={"path": "raw/{label}"}, weights={"label": "label"})
    assert parted.class_counts("train") == {"cat": 1, "dog": 1}


@pytest.mark.parametrize("classes", ["train car", "bullet_train test_tube cat dog fish"])
def test_a_class_may_be_called_train(job, classes):
    save_pictures(job.raw, *(f"{name}/1.png" for name in classes.split()))
    dataset = converted(job, source={"path": "raw/{label}/*"}, weights={"label": "label"})
    assert dataset.classes == sorted(classes.split())


@pytest.mark.parametrize("path", ["raw", "raw/*.csv", ["raw/train.csv", "raw/test.csv"]])
def test_a_test_file_is_not_hashed_into_train_and_val(job, path):
    save_tables(job.raw, "train.csv", "test.csv")
    _, datasets = stop(job, source={"path": path}, splits={"fractions": {"train": 0.8, "val": 0.2}})
    assert [total(each) for each in datasets] == [2, 4]
    assert total(converted(job, splits={"fractions": {"train": 0.8, "test": 0.2}})) == 4


def test_the_line_that_leaves_out_test_files_spares_the_latest(job):
    save_tables(job.raw, "latest.csv", *(f"test/{n}.csv" for n in range(4)))
    assert [total(each) for each in stop(job)[1]] == [10, 2]


def test_a_test_file_that_comes_later_is_not_appended_to_train(job):
    save_tables(job.raw, "train.csv", "test.csv")
    job.run(inputs=[job.raw / "train.csv"])
    assert "named like splits" in job.refused(inputs=[job.raw / "test.csv"])


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("last", ["*", "*.png"])
def test_sub_folders_of_a_class(job, count, last):
    deep = [f"train/cat/more/{n}.png" for n in range(count)]
    save_pictures(job.raw, "train/cat/a.png", "train/dog/b.png", *deep)
    _, (every, top) = stop(job, **CLASSES | {"source": {"path": f"raw/{{split}}/{{label}}/{last}"}})
    assert every.class_counts("train") == {"cat": 1 + count, "dog": 1}
    assert top.class_counts("train") == {"cat": 1, "dog": 1}


def test_a_split_without_class_folders(job):
    save_pictures(job.raw, "train/cat/a.png", "train/dog/b.png", "test/c.png")
    assert [sizes(each) for each in stop(job, **CLASSES)[1]] == [{"train": 2, "test": 1}, {"train": 2}]


@pytest.mark.parametrize("name", ["c.cr2", "c.psd", "c.mp4", "c", "c.zip"])
def test_a_picture_of_an_unknown_kind_in_a_class_folder(job, name):
    save_pictures(job.raw, "train/cat/a.png", "train/dog/b.png", f"train/dog/{name}", format="png")
    error, (others,) = stop(job, **CLASSES)
    assert f"dog/{name} would be left out" in error and total(others) == 2


def test_a_stray_table_does_not_push_pictures_aside(job):
    save_pictures(job.raw, "train/cat/1.jpg", "train/cat/2.jpg", "train/dog/3.jpg")
    save_tables(job.raw, "train/dog/index.csv")
    for recipe in (CLASSES, {}):
        assert [total(each) for each in stop(job, **recipe)[1]] == [2, 3]


@pytest.mark.parametrize("name", ["day3.txt", "more.txt", "day3.csv.zst", "more.xlsx", "more"])
def test_a_table_under_another_suffix(job, name):
    save_tables(job.raw, "day1.csv", "day2.csv", name)
    assert [total(each) for each in stop(job)[1]] == [4]


def test_what_plainly_is_no_data_raises_no_doubt(job):
    save_tables(job.raw, "day1.csv", "day2.csv")
    save_pictures(job.raw, "loss.png", "roc.png", "day1.png", *(f"plots/{n}.png" for n in range(9)))
    notes = ("notes.txt", "day3.log", "config.json", "Makefile", "_metadata", "run.sh", "job.o123")
    for name in (*notes, "day1.xlsx", "all.zip", "a.svg", "Data Dictionary.xlsx", "metadata.avro"):
        (job.raw / name).write_text("some words")
    assert job.run("--strict")["samples"] == 4


def test_plots_beside_hdf5_files_raise_no_doubt(job):
    save_h5(job.raw / "a.h5", {"x": (3, 2)})
    save_pictures(job.raw, *(f"epoch_{n}.png" for n in range(9)))
    assert job.run("--strict")["samples"] == 3


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("a.csv", ["b/c.csv", "d[1].csv"]),
        ("./b/a.csv", ["a.csv", "b/c.csv", "d[1].csv"]),
        ("b", ["a.csv", "d[1].csv"]),
        ("b/", ["a.csv", "d[1].csv"]),
        ("b/*", ["a.csv", "d[1].csv"]),
        ("**/c.*", ["a.csv", "b/a.csv", "d[1].csv"]),
        ("d[1].csv", ["a.csv", "b/a.csv", "b/c.csv"]),
        ("raw", ["a.csv", "b/a.csv", "b/c.csv", "d[1].csv"]),
    ],
)
def test_patterns_of_files_to_leave_out(tmp_path, pattern, left):
    touch(tmp_path / "raw", "a.csv", "b/a.csv", "b/c.csv", "d[1].csv")
    assert keys(tmp_path / "raw", source={"leave_out": [pattern]}) == left


def test_class_folders_that_are_equal_as_numbers_stay_apart(job):
    save_pictures(job.raw, "train/1/a.png", "train/01/b.png", "train/001/c.png")
    assert converted(job, **CLASSES).class_counts("train") == {"001": 1, "01": 1, "1": 1}


@pytest.mark.parametrize(("first", "later"), [("1", "01"), ("01", "1")])
def test_an_append_does_not_merge_such_classes(job, first, later):
    save_pictures(job.raw, f"train/{first}/a.png")
    job.use_recipe(**CLASSES)
    job.run(inputs=[])
    save_pictures(job.raw, f"train/{later}/b.png", shape=(3, 3))
    assert "--overwrite" in job.refused(inputs=[])


def test_a_million_ordinary_names_are_not_all_looked_at(monkeypatch):
    looked_at = []
    for name in ("names_a_target", "by_split"):
        monkeypatch.setattr(f"transforms.checks.paths.{name}", looked_at.append)
    assert doubts_about_paths(recipe_of("/raw"), ["/raw/a.npy"] * 10**6) == []
    assert len(looked_at) < 1000


def test_pictures_that_a_table_names_are_accounted_for(job):
    save_pictures(job.raw, *(f"{n}.png" for n in range(4)))
    job.add_text("labels.csv", "file\n0.png\n1.png\n2.png\n3.png\n")
    assert total(converted(job, features={"file": {"load": "bytes"}})) == 4


def test_groups_named_like_splits(job):
    save_h5(job.raw / "a.h5", {"train/0/x": (3, 2), "test/0/x": (2, 2)})
    error, (together,) = stop(job, source={"groups": "*/*"})
    assert "put {split} in the pattern" in error and total(together) == 5


def test_object_keys_with_empty_names_match():
    assert compile_pattern("**/*.npy", ()).fullmatch("d//b.npy")
