"""`columns(first, last)` means the same columns in every file."""

import pandas as pd
import pytest

from shardwright import open_dataset
from tests.helpers import save_h5
from tests.transforms.read.trees import rows

SPAN = {"features": {"v": {"expr": "columns(a, c)"}}}


@pytest.mark.parametrize("text", ["a,z,c,b\n4,99,6,5\n", "c,b,a,z\n6,5,4,99\n"])
@pytest.mark.parametrize("appends", [False, True])
def test_columns_in_another_order_are_taken_by_name(job, text, appends):
    job.use_recipe(**SPAN)
    first = job.add_text("1.csv", "a,b,c,z\n1,2,3,99\n")
    if appends:
        job.run()
        first.unlink()
    job.add_text("2.csv", text)
    job.run()
    assert rows(job.out, "v") == [([1, 2, 3],), ([4, 5, 6],)]


@pytest.mark.parametrize("name", ["1.csv", "1.csv.gz"])
def test_the_first_lines_of_a_large_table_give_the_names(job, monkeypatch, name):
    monkeypatch.setattr("transforms.read.column_ranges.SMALL_FILE", 30)
    table = pd.DataFrame({"a": range(50), "b": 2, "c": 3, "z": 99})
    table.to_csv(job.raw / name, index=False)
    job.add_text("2.csv", "a,z,c,b\n50,99,3,2\n")
    job.use_recipe(**SPAN)
    job.run()
    assert rows(job.out, "v") == [([a, 2, 3],) for a in range(51)]


def test_a_file_that_lacks_a_column_of_the_range_is_bad(job):
    job.use_recipe(**SPAN)
    job.add_text("1.csv", "a,b,c\n1,2,3\n")
    job.add_text("2.csv", "a,z,c\n4,99,6\n")
    assert "2.csv: there is no array or column 'b'" in job.refused()


@pytest.mark.parametrize("last", [9, 12])
def test_hdf5_datasets_are_in_the_order_of_their_numbers(job, last):
    save_h5(job.raw / "a.h5", **{f"t_{n}": [n] for n in range(1, 13)})
    job.use_recipe(features={"v": {"expr": f"columns('t_1', 't_{last}')"}})
    job.run()
    assert rows(job.out, "v") == [(list(range(1, last + 1)),)]


@pytest.mark.parametrize(("last", "expected"), [(12, list(range(1, 13))), (9, sorted(range(1, 13), key=str))])
def test_a_table_whose_columns_are_sorted_by_the_alphabet_loses_none(job, last, expected):
    pd.DataFrame({f"t_{n}": [n] for n in range(1, 13)}).sort_index(axis=1).to_csv(
        job.raw / "a.csv", index=False
    )
    job.use_recipe(features={"v": {"expr": f"columns('t_1', 't_{last}')"}})
    job.run()
    assert rows(job.out, "v") == [(expected,)]


@pytest.mark.parametrize(
    ("recipe", "inputs"),
    [
        ({"define": {"y": "argmax(stack(is_a, is_b))"}, "weights": {"label": "y"}}, ["x", "site"]),
        ({"define": {"y": "x * 2"}, "target": "y"}, ["is_a", "is_b", "site"]),
        ({"splits": {"fractions": {"train": 1}, "by": "site"}}, ["x", "is_a", "is_b"]),
        ({"features": {"x": {}, "y": {"expr": "x * 2"}}, "target": "y"}, ["x"]),
    ],
)
def test_what_gives_the_answer_away_is_no_input(job, recipe, inputs):
    job.add_text("1.csv", "x,is_a,is_b,site\n0.5,1,0,u\n1.5,0,1,v\n")
    job.use_recipe(**recipe)
    job.run()
    features = open_dataset(job.out).features
    assert [name for name in features if features[name].is_input and name != "y"] == inputs
