"""Tables through the whole job, where several files must agree."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright
from beam_jobs.cli.main import main


@pytest.fixture
def convert(tmp_path):
    def convert(files, *flags, code=0):
        (tmp_path / "in").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / "in" / name).write_text(text, encoding="utf-8")
        assert main(["convert", str(tmp_path / "in"), "-o", str(tmp_path / "out"), *flags]) == code
        samples = shardwright.open_dataset(tmp_path / "out").samples("train")
        return [
            {name: getattr(value, "tolist", lambda v=value: v)() for name, value in s.items()}
            for s in samples
        ]

    return convert


def test_files_that_differ_in_dialect_order_and_type(convert):
    files = {"a.csv": "id,x,note\n7,1,\n", "b.csv": "Title\n\nnote;x;id\nhi;2,5;007\n"}
    assert convert(files) == [{"id": "7", "x": 1.0}, {"id": "007", "x": 2.5, "note": "hi"}]


def test_dates_and_an_index_on_request(convert, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("version: 1\nsource: {csv: {dates: {day: '%d.%m.%Y'}}}\nfeatures: [day, column_1]")
    samples = convert({"a.csv": ",Day\n0,01.02.2024\n1,\n"}, "--recipe", str(recipe))
    assert samples == [{"day": datetime.datetime(2024, 2, 1), "column_1": 0}, {"column_1": 1}]


def test_an_append_keeps_the_meaning_of_marks(convert, capsys):
    convert({"a.csv": "x;y\n1,5;0\n"})
    samples = convert({"b.csv": "x;y\n1,234;1\n"})
    assert [sample["x"] for sample in samples] == [1.5, 1.234]
    assert convert({"c.csv": "x;y\n1.234;1\n"}, code=1) == samples
    assert "source.csv.decimal" in capsys.readouterr().err


def test_parquet_files_whose_lists_differ_in_length(convert, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(
        pa.table({"x": [[1, 2], None], "s": [{"t": "a"}, {"t": None}], "y": [0, 1]}),
        tmp_path / "in/a.parquet",
    )
    pq.write_table(pa.table({"x": [[3]], "s": [{"t": "b"}], "y": [1]}), tmp_path / "in/b.parquet")
    assert convert({}, "--label", "y") == [
        {"x": [1, 2], "s/t": "a", "y": 0},
        {"y": 1},
        {"x": [3], "s/t": "b", "y": 1},
    ]
