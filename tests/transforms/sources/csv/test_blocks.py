import csv
import gzip
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import SourceError
from tests.transforms.sources.csv.reading import Reader, values
from transforms import limits
from transforms.sources.api import ReadOptions
from transforms.sources.csv import scan
from transforms.sources.csv import source as csv_source
from transforms.sources.csv.source import open_source


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("csv"))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(scan, "BLOCK_BYTES", 4096)


@given(
    texts=st.lists(st.text('ab,;" \n\r\té\\', max_size=8), min_size=1, max_size=25),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(1, 60),
    data=st.data(),
)
def test_any_rows_of_what_python_writes_at_any_block_size(
    read, texts, separator, line_end, quoting, block, data
):
    def written(*cells):
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=separator, quoting=quoting).writerow(cells)
        return buffer.getvalue()[:-2] + line_end

    rows = [written("text", "n"), *(written(text, n) for n, text in enumerate(texts))]
    expected = [
        text if row[0] == '"' else text.strip(" \t") for text, row in zip(texts, rows[1:], strict=True)
    ]
    expected = [text if text.strip(" \t") else None for text in expected]
    start = data.draw(st.integers(0, len(texts) - 1))
    stop = data.draw(st.integers(start, len(texts)))
    with mock.patch.object(scan, "BLOCK_BYTES", block), read.open("".join(rows), cores=2) as source:
        assert values(source, "text", "string", start, stop) == expected[start:stop]
        assert values(source, "n", "int64", start, stop) == list(range(start, stop))
        assert source.locate(start) == f"line {len(''.join(rows[: start + 1]).splitlines()) + 1}"


def test_a_table_from_pandas_in_parts_from_many_threads(read, small_blocks):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": np.where(random.random(3000) < 0.1, np.nan, random.normal(size=3000)),
            "n": random.integers(-(2**63), 2**63, 3000),
            "text": random.choice(["a,\nb", 'say "x"', "plain"], 3000),
            "flag": random.random(3000) < 0.5,
        }
    )
    with read.open(frame.to_csv(), cores=2) as source:
        opener = pickle.dumps(source.opener())
    assert len(opener) < 4096
    with pickle.loads(opener)() as source, ThreadPoolExecutor(4) as pool:
        for name in frame:
            dtype = source.fields[name].dtype
            parts = pool.map(
                lambda row, name=name, dtype=dtype: values(source, name, dtype, row, row + 250),
                range(0, 3000, 250),
            )
            assert [value for part in parts for value in part] == [
                None if pd.isna(v) else v for v in frame[name]
            ]


@pytest.mark.parametrize(
    ("last", "dtype", "value"),
    [
        (b"0.5", "float64", 0.5),
        (b'"0,5"', "float64", 0.5),
        (b"", "int64", None),
        ("café".encode(), "string", "café"),
    ],
)
def test_the_last_row_has_its_say(read, small_blocks, last, dtype, value):
    with read.open(b"x,y\n" + b"1,2\n" * 20_000 + last + b",2\n") as source:
        assert source.fields["x"].dtype == dtype
        assert values(source, "x", dtype, 20_000) == [value]
        assert ("line 20002" in (source.fields["x"].ambiguity or "")) == (dtype == "string")


@pytest.mark.parametrize("cores", [1, 2])
def test_the_first_fault_is_reported_with_its_line(read, small_blocks, cores):
    rows = '"a\r\nb",2\r\n\r\n' * 2000
    with pytest.raises(SourceError, match="line 6002: expected 2 cells"):
        read.open(f'x,y\r\n{rows}1,2,3\r\n{rows}"never closed', cores=cores)


_CELLS = st.sampled_from(
    [
        ["", "1", "-0", "300", "-70000"],
        ["", "2", "0.5", "-0"],
        ["1", str(2**63), "NA"],
        ["", "true"],
        ["", "7", " é", '" b"'],
        ["1", "0,5"],
    ]
).flatmap(lambda cells: st.lists(st.sampled_from(cells), min_size=1, max_size=20))


@given(_CELLS, st.integers(1, 40), st.integers(0, 20))
def test_kept_values_are_those_of_a_second_parse(read, cells, block, start):
    text = "x\tn\n" + "".join(f"{cell}\t1\n" for cell in cells)
    scratch = str(read.path.parent / "scratch")
    with (
        mock.patch.object(scan, "BLOCK_BYTES", block),
        mock.patch.object(csv_source, "KEPT_SIZES", range(1000)),
        read.open(text) as parsing,
        read.open(text, scratch=scratch).opener()() as keeping,
    ):
        for dtype in parsing.fields["x"].candidate_dtypes:
            found = [values(source, "x", dtype, min(start, len(cells))) for source in (parsing, keeping)]
            assert repr(found[0]) == repr(found[1])


def test_a_large_file_is_parsed_once(read, tmp_path, monkeypatch):
    with read.open("x,t\n" + "0.5,a\n" * 200_000, scratch=str(tmp_path / "scratch")) as source:
        monkeypatch.delattr("transforms.sources.csv.table.parse")
        assert values(source, "x", "float64", 199_999) + values(source, "t", "string", 199_999) == [0.5, "a"]


def test_a_range_that_starts_with_a_byte_order_mark(read):
    with read.open("x\na\n\ufeff\n\ufeffb\n") as source:
        assert values(source, "x", "string", 1) == [None, "b"]


def test_limits(read, small_blocks, monkeypatch):
    monkeypatch.setattr(limits, "CSV_ROW_BYTES", 1 << 18)
    with pytest.raises(SourceError, match="line 22: the row is longer than the limit"):
        read.open("x,y\n" + "1,2\n" * 20 + '"' + "1,2\n" * 100_000)
    with pytest.raises(SourceError, match="the first row is longer than the limit"):
        read.open("x" * (1 << 19))
    with pytest.raises(SourceError, match="the limit of 100,000 columns"):
        read.open("x," * limits.FEATURES + "x")


def test_a_compressed_file_is_decoded_once(read, tmp_path):
    with read.open(gzip.compress("x\né\n".encode("utf-16")), scratch=str(tmp_path / "copy")) as source:
        opener = source.opener()
    read.path.unlink()
    with opener() as source:
        assert values(source, "x", "string") == ["é"]


def test_a_remote_file_with_a_remote_copy():
    for data in (b"x\n1\n2\n", gzip.compress(b"x\n1\n2\n")):
        fsspec.filesystem("memory").pipe("/tables/t.csv", data)
        with open_source("memory://tables/t.csv", ReadOptions(scratch="memory://tables/copy")) as source:
            assert values(source.opener()(), "x", "int64", 1) == [2]


@pytest.mark.parametrize("changed", ["x\n1\n", "x\n1\n\n\n", "x\n1\nb\n"])
def test_a_file_that_changes_after_the_scan(read, changed):
    with read.open("x\n1\n2\n") as source:
        opener = source.opener()
    read.path.write_text(changed)
    with opener() as source, pytest.raises(SourceError, match="changed while"):
        values(source, "x", "int64")
