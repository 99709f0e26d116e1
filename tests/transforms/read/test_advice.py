"""Whole commands whose warning or error gives a recipe line, and what that line then does."""

import json
from decimal import Decimal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright import ShardwrightError, open_dataset
from tests.beam_jobs.job.nightly import succeed
from tests.helpers import save_h5
from tests.transforms.read.trees import rows, save
from tests.transforms.sources.formats.writers import save_fits_image
from transforms.core.files import InputFile

DEMOS = {f"demo_{n}/{name}": np.arange(3) + n for n in range(3) for name in ("obs", "actions")}


def write_recipe(job, text):
    job.use_recipe()
    (job.base / "recipe.yaml").write_text(f"version: 1\n{text}\n")


def test_a_label_in_each_group_is_refused_with_the_groups_line(job):
    save_h5(job.raw / "a.h5", **DEMOS)
    assert 'write `source: {groups: "{demo}"}`' in job.refused("--label=actions")
    job.use_recipe(source={"groups": "{demo}"})
    assert job.run("--label=actions", "--strict")["samples"] == 9


def test_groups_are_advised_only_for_hdf5(job):
    np.savez(job.raw / "a.npz", **DEMOS)
    error = job.refused()
    assert "source.loader" in error and "groups:" not in error


def test_groups_below_splits_are_not_put_side_by_side_in_silence(job):
    splits = ("train", "test")
    save_h5(job.raw / "a.h5", **{f"{s}/e{n}/x": [n, len(s)] for s in splits for n in range(3)})
    assert 'groups: "{split}/{e}"' in job.refused("--strict")
    job.use_recipe(source={"groups": "{split}/{e}"})
    assert job.run("--strict")["samples"] == 12


def test_a_lone_array_is_told_to_take_its_label_from_the_path(job):
    save(job.raw / "cat/1.npy", [1])
    assert "write {kind} for it in the path" in job.refused("--label=kind")


def test_a_loader_of_patches_is_told_to_split_by_file(job):
    (job.base / "cut.py").write_text("def load(path):\n    yield from ({'x': n} for n in range(20))\n")
    job.add(*range(8))
    recipe, fractions = {"source": {"loader": "cut.py:load"}}, {"train": 0.5, "test": 0.5}
    job.use_recipe(**recipe, splits={"fractions": fractions})
    assert "`splits: {by: file}`" in job.refused("--strict")
    job.use_recipe(**recipe, splits={"fractions": fractions, "by": "file"})
    assert [split["samples"] % 20 for split in job.run("--strict")["splits"].values()] == [0, 0]


def test_a_class_that_is_no_number_makes_text_of_a_placeholder_with_overwrite(job):
    job.use_recipe(source={"path": "raw/{y}/*"}, weights={"label": "y"})
    save(job.raw / "1/a.npy", [1])
    job.run(inputs=[])
    save(job.raw / "cat/a.npy", [2])
    assert "--overwrite" in job.refused(inputs=[])
    job.run("--overwrite", inputs=[])
    assert rows(job.out, "y", "data") == [("1", 1), ("cat", 2)]


@pytest.mark.parametrize("recipe", [{"target": "mass"}, {"weights": {"label": "mass", "bins": [0, 2, 9]}}])
def test_a_quantity_in_the_path_is_a_number(job, recipe):
    job.use_recipe(source={"path": "raw/m{mass}.npy"}, **recipe)
    save(job.raw / "m1.5.npy", [1])
    save(job.raw / "m3.npy", [2])
    job.run(inputs=[])
    assert rows(job.out, "mass", "data") == [(1.5, 1), (3.0, 2)]


def test_folds_take_the_place_of_the_train_in_the_path(job):
    job.use_recipe(source={"path": "raw/{split}.npy"}, splits={"folds": 2})
    save(job.raw / "train.npy", range(20))
    save(job.raw / "test.npy", [1])
    job.run("--strict", inputs=[])
    dataset = open_dataset(job.out)
    assert dataset.splits == ["fold0", "fold1", "test"]
    assert dataset.fold(0).count(["train", "validation"]) == 20


@pytest.mark.parametrize(
    ("cells", "keys", "weights"),
    [
        ("007 yes x", "classes: [yes, 007, x]", {"yes": 1, "007": 1, "x": 1}),
        ("007 1.10 x y z", "ignore: [007, 1.10]", {"x": 1, "y": 1, "z": 1}),
        ("007 x y", "ignore: 007, scheme: {y: 3}", {"x": 1, "y": 3}),
        ("7 8 9", "classes: [9, 007], ignore: 8.0", {9: 1, 7: 1}),
        ("true false", "classes: [true, false], scheme: {true: 5}", {1: 5, 0: 1}),
    ],
)
def test_classes_in_yaml_mean_what_the_label_holds(job, cells, keys, weights):
    job.add_text("a.csv", "\n".join(["y", *cells.split()]))
    write_recipe(job, f"source: {{csv: {{header: true}}}}\nweights: {{label: y, {keys}}}")
    job.run()
    assert list(open_dataset(job.out).class_weights().items()) == list(weights.items())


def test_a_misspelt_class_in_a_scheme_is_warned_of(job):
    job.add_text("a.csv", "x,y\n1,cat\n2,dog\n")
    write_recipe(job, "weights: {label: y, scheme: {Dog: 9}}")
    assert "names Dog, which no sample has" in job.refused("--strict")
    write_recipe(job, "weights: {label: y, scheme: {dog: 9}}")
    job.run("--strict")


@pytest.mark.parametrize(
    ("text", "code", "ending"),
    [
        ("weights: {label: y, scheme: median}", 2, "not 'median'."),
        ("weights: {label: y, scheme: {0: x}}", 2, "weights.scheme.0 must be a number, not 'x'."),
        ("weights: {label: y, classes: [0, 1, 01]}", 2, "the class 1 twice, in two spellings. Keep one."),
        ("where: id >", 2, "At column 5:\n    id >\n        ^"),
        ("where: 1 < idd", 1, "Did you mean 'id'? At column 5:\n    1 < idd\n        ^"),
        ("where: id < 0", 1, "`where` keeps none of the 6 samples. Check it."),
    ],
)
def test_a_mistake_in_a_recipe_gets_one_plain_message(job, text, code, ending):
    job.add(1)
    write_recipe(job, text)
    error = job.refused(code=code)
    assert error.endswith(f"{ending}\n") and error.count("recipe.yaml") <= 1


def test_a_dtype_ends_the_warning_about_a_column_of_text(job):
    job.add_text("a.csv", "p,v\n9007199254740993,1\n90.5,2\n")
    assert "`dtype: float64`" in job.refused("--strict")
    job.use_recipe(features={"p": {"dtype": "float64"}})
    job.run("--strict")
    assert rows(job.out, "p")[0] == (2.0**53,)


def test_a_dtype_ends_the_warning_about_long_decimals(job):
    pq.write_table(pa.table({"p": [Decimal("0.12345678901234567890123")]}), job.raw / "a.parquet")
    assert "`dtype: float64`" in job.refused("--strict")
    job.use_recipe(features={"p": {"dtype": "float64"}})
    job.run("--strict")
    assert rows(job.out, "p") == [(0.12345678901234568,)]


def test_a_shape_ends_the_doubt_about_matlabs_axes(job):
    with h5py.File(job.raw / "a.mat", "w") as file:
        file.create_dataset("x", data=np.ones((3, 2))).attrs["MATLAB_class"] = np.bytes_("double")
    assert "{x: {shape: [2]}" in job.refused()
    job.use_recipe(features={"x": {"shape": [2]}})
    assert job.run("--strict")["samples"] == 3


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [[[1, 2], [3, 4]], [{"a": True, "b": "x, y"}] * 2000, list(range(9000))])
def test_json_is_refused_by_name(job, value, indent):
    path = job.add_text("a.csv", json.dumps(value, indent=indent))
    assert "it is in the JSON format, not CSV" in job.refused(inputs=[path])


def test_a_table_that_starts_with_a_bracket_is_no_json(job):
    job.add_text("a.csv", "[1],v\n" + "[2],3\n" * 5000)
    job.use_recipe(source={"csv": {"header": True}})
    assert job.run()["samples"] == 5000


def test_the_recipe_of_init_does_not_settle_a_doubtful_guess(job):
    job.add_text("a.csv", "name,n\nUS,1\nNA,2\nDE,3")
    job.use_recipe()
    (job.base / "recipe.yaml").write_text(succeed("init", job.raw))
    assert "source.csv.missing" in job.refused("--strict", inputs=[])


@pytest.mark.parametrize("tables", [True, False])
def test_init_finds_the_label_that_a_competitions_test_file_lacks(job, tables):
    if tables:
        job.add_text("train.csv", "x,y\n1,0\n2,1\n")
        job.add_text("test.csv", "x\n3\n")
    else:
        for name, values in {"X_train": [1, 2], "y_train": [0, 1], "X_test": [3]}.items():
            save(job.raw / f"{name}.npy", values)
    job.use_recipe()
    (job.base / "recipe.yaml").write_text(text := succeed("init", job.raw))
    assert "--skip-bad" not in text
    job.run("--strict", inputs=[])
    dataset = open_dataset(job.out)
    assert (dataset.class_counts("train"), rows(dataset, "x", split="test")) == ({0: 1, 1: 1}, [(3,)])


@pytest.mark.parametrize("mask", [(16, 16), (16, 16, 3)])
def test_a_binary_mask_of_an_image_is_not_suspected_of_being_one_hot(job, mask):
    np.savez(job.raw / "a.npz", image=np.ones((2, 16, 16, 3)), mask=np.stack([np.ones(mask), np.zeros(mask)]))
    assert job.run("--label=mask")["warnings"] == []
    assert open_dataset(job.out).class_counts("train") == dict.fromkeys([0, 1], np.prod(mask))


def test_a_key_cannot_grow_past_the_root_of_hdfs():
    file = InputFile("hdfs:///", "a.npy", None)
    assert file.with_longer_key() == file


def test_a_label_that_is_a_keyword_of_the_header_gets_its_spelling(tmp_path, run):
    save_fits_image(path := tmp_path / "a.fits", np.ones((2, 3)), IMAGETYP="dark")
    with pytest.raises(ShardwrightError, match="write '@IMAGETYP'"):
        run(path, weights={"label": "IMAGETYP"})
    assert run(path, weights={"label": "@IMAGETYP"}).class_counts("train") == {"dark": 1}
