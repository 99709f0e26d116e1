import fnmatch
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import ShardwrightError
from tests.transforms.read.trees import keys, recipe_of, record, rows, save, touch
from transforms.core.context import Job
from transforms.read.features import choose_features
from transforms.read.globbing import compile_pattern
from transforms.read.list_files import list_sources
from transforms.read.open_input import open_input


@given(st.text("ab*?[]!-.^{}", min_size=1, max_size=6), st.text("ab[]!-.^{}", min_size=1, max_size=4))
def test_a_name_matches_as_in_fnmatch(pattern, name):
    assert bool(compile_pattern(pattern, ()).fullmatch(name)) == fnmatch.fnmatchcase(name, pattern)


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{a}_*.h5", "w_jets_003.h5", {"a": "w_jets"}),
        ("*_{a}.h5", "run_w_jets.h5", {"a": "w_jets"}),
        ("{a}/{a}_t1.nii", "x/x_t1.nii", {"a": "x"}),
        ("{a}/{a}_t1.nii", "x/y_t1.nii", None),
        ("{a}.h5", "x/y.h5", None),
        ("**/{a}/[!x]", "p/q/r/s", {"a": "r"}),
    ],
)
def test_a_placeholder_takes_the_longest_match_within_one_name(pattern, path, expected):
    found = compile_pattern(pattern, ["a"]).fullmatch(path)
    assert (found and found.groupdict()) == expected


def test_the_class_in_a_name_from_the_command_line(job):
    for number, name in enumerate(["w_jets_003", "top_001", "top_002"]):
        save(job.raw / f"{name}.npy", [number])
    job.run("--label=process", inputs=[job.raw / "{process}_*.npy"])
    assert rows(job.out, "data", "process") == [(1, "top"), (2, "top"), (0, "w_jets")]
    assert list_sources(recipe_of(job.raw / "{process}_*.npy")).notices == ["{process} is top, w_jets"]


@pytest.mark.parametrize("tail", ["{split}/{label}/*", "{split}/{label}"])
def test_folders_give_splits_and_classes_in_numeric_order(run, tmp_path, tail):
    for number, folder in enumerate(["train/9", "train/10", "test/9"]):
        save(tmp_path / "in" / folder / "a.npy", [number])
    touch(tmp_path, "in/train/9/notes.txt")
    dataset = run(tmp_path / "in" / tail, weights={"label": "label"})
    assert list(dataset.classes) == [9, 10]
    assert (rows(dataset, "data", "label"), rows(dataset, "data", split="test")) == (
        [(1, 10), (0, 9)],
        [(2,)],
    )
    assert set(next(iter(dataset.samples("test")))) >= {"data", "label"}
    assert "split" not in next(iter(dataset.samples("test")))


def test_a_value_is_text_unless_it_is_the_label_or_is_cast(run, tmp_path):
    with open(tmp_path / "007_0.5.pkl", "wb") as file:  # A pickle is spilled, and its values with it.
        pickle.dump({"x": np.arange(1)}, file)
    path = tmp_path / "{id}_{rate}.pkl"
    assert rows(run(path), "id", "rate") == [("007", "0.5")]
    features = {"x": {}, "id": {"dtype": "uint8"}, "rate": {"dtype": "float32"}}
    assert rows(run(path, features=features), "id", "rate") == [(7, 0.5)]
    assert rows(run(path, weights={"label": "id"}), "id") == [(7,)]
    with pytest.raises(ShardwrightError, match=r"gives 'rate' the value '0\.5', not a whole number"):
        run(path, features={"x": {}, "rate": {"dtype": "int64"}})


def test_an_append_keeps_the_type_that_the_label_began_with(job):
    pattern = [job.raw / "{y}.npy"]
    save(job.raw / "a.npy", [0])
    job.run("--label=y", inputs=pattern)
    (job.raw / "a.npy").unlink()
    save(job.raw / "07.npy", [1])
    job.run("--label=y", inputs=pattern)
    assert rows(job.out, "y") == [("a",), ("07",)]


def test_a_clash_and_a_pattern_without_a_match_are_explained(run, tmp_path):
    save(tmp_path / "in/cats/a.npy", [0])
    with pytest.raises(ShardwrightError, match=r"a\.npy: it has a field 'data'.*Give \{data\} another name"):
        run(tmp_path / "in/{data}/*")
    with pytest.raises(ShardwrightError, match=r"no file matches.*such as cats/a\.npy\. Fit the pattern"):
        run(tmp_path / "in/{label}_*.npy")
    with pytest.raises(ShardwrightError, match=r"holds \{split\}, which names the splits"):
        run(tmp_path / "in/{split}/*", splits={"fractions": {"train": 1}})


@pytest.mark.parametrize("tail", ["{run}/{x}.npy", "{run}", "{run}/{x}*.npy", "*/{x}.npy", "**/{x}*"])
def test_braces_that_files_really_have_stay_literal(run, tmp_path, tail):
    save(tmp_path / "in/{run}/{x}.npy", [1])
    save(tmp_path / "in/other/y.npy", [2])
    assert rows(run(tmp_path / "in" / tail), "data") == [(1,)]
    assert record(tmp_path / "in" / tail) == {"version": 1}


def test_a_placeholder_below_a_folder_with_braces(run, tmp_path):
    save(tmp_path / "{home}/a.npy", [1])
    assert rows(run(tmp_path / "{home}/{id}.npy"), "data", "id") == [(1, "a")]


def test_the_record_holds_the_pattern_but_not_the_place(tmp_path):
    assert record(tmp_path / "a/run_{id}/*.h5")["source"] == {"pattern": ["{id}/*.h5"]}
    files = {"x": tmp_path / "x/{id}.npy", "a": tmp_path / "a.npy"}
    assert record(source={"files": files})["source"] == {"files": [["x", "{id}.npy"], ["a", ""]]}
    names = {"names": ["train"]}
    assert record(tmp_path / "{split}/*", splits=names) == {"version": 1, "splits": names}
    assert record(tmp_path / "*.tif", explode="rows") != record(tmp_path / "*.tif")


def test_a_file_that_moves_to_another_class_has_changed(job):
    pattern = [job.raw / "{label}/*.npy"]
    cat, dog = save(job.raw / "cat/1.npy", [1]), save(job.raw / "dog/2.npy", [2])
    job.run(inputs=pattern)
    dog.rename(job.raw / "dog/3.npy")
    assert job.run(inputs=pattern)["action"] == "nothing"
    cat.rename(job.raw / "dog/1.npy")
    assert "with another 'label'" in job.refused(inputs=pattern)
    job.run("--overwrite", inputs=pattern)
    assert rows(job.out, "label", "data") == [("dog", 1), ("dog", 2)]


def test_the_selection_marks_placeholders_and_similar_files_have_equal_fields(tmp_path):
    save(tmp_path / "a.npy", [1])
    save(tmp_path / "longer.npy", [2])
    recipe = recipe_of(tmp_path / "{id}.npy", features={"x": "data", "name": "id"})
    fields = []
    for file in list_sources(recipe).files:
        with open_input(file, Job(recipe)) as source:
            fields.append(source.fields)
    assert fields[0] == fields[1]
    assert choose_features(fields[0], recipe, None).selections[0].placeholders == {"name"}


def test_placeholders_join_the_splits_inside_a_file(run, tmp_path):
    np.savez(tmp_path / "a.npz", x_train=[1, 2], x_test=[3])
    assert rows(run(tmp_path / "{site}.npz"), "x", "site", split="test") == [(3, "a")]


def test_key_value_folders_are_read_as_pyarrow_reads_them(run, tmp_path):
    table = pa.table({"x": [1, 2, 3], "site": ["a/b", "c d", None], "year": [9, 10, 10]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["site", "year"])
    theirs = pyarrow.dataset.dataset(tmp_path / "in", partitioning="hive").to_table()
    samples = list(run(tmp_path / "in").samples("train"))
    ours = [{name: sample.get(name) for name in theirs.column_names} for sample in samples]
    assert sorted(ours, key=lambda row: row["x"]) == theirs.sort_by("x").to_pylist()
    assert samples[0]["year"].dtype == theirs["year"].type.to_pandas_dtype()


def test_a_column_wins_over_a_folder_and_folders_above_the_input_do_not_count(run, tmp_path):
    touch(tmp_path, "c=3/a=5/t.csv")
    assert [dict(sample) for sample in run(tmp_path / "c=3").samples("train")] == [{"a": 1, "b": 2}]


def test_max_files_counts_for_each_split_that_is_found(tmp_path):
    touch(tmp_path, "a/1.csv", "a/2.csv", "b/3.csv")
    assert keys(tmp_path / "{split}/*", source={"max_files": 1}) == ["a/1.csv", "b/3.csv"]
