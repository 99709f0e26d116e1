import bz2
import gzip
import io
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from shardwright.errors import SourceError
from tests.transforms.sources.arrays import (
    NUMBERS,
    assert_box,
    boxes,
    lists_of,
    noise,
    open_file,
    refusals_under_a_cap,
    reopened,
    visible,
)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x02\x00" + len(text).to_bytes(4, "little") + text.encode() + data


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.npy"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else npy_bytes(content))
        return tmp_path / name

    return save


@given(
    st.data(), NUMBERS | npst.datetime64_dtypes(), npst.array_shapes(min_dims=0, min_side=0), st.booleans()
)
def test_any_array_equals_numpys(saved, data, dtype, shape, fortran):
    path = saved(np.asarray(noise(shape, dtype), order="F" if fortran else "C"))
    with open_file(path) as source, reopened(source) as worker:
        assert source.fields["data"].shape == shape
        assert_box(worker, "data", np.load(path), data.draw(boxes(shape)))


def test_records_are_columns_by_their_own_names(saved):
    array = noise((5,), [("id", ">u8"), ("hit", [("xy", ">f4", (2, 3)), ("t", "m8[ms]")])])
    with open_file(saved(array)) as source:
        assert visible(source) == ["id", "hit/xy", "hit/t"]
        assert_box(source, "id", array["id"])
        assert_box(source, "data/hit/t", array["hit"]["t"])
        assert_box(source, "hit/xy", array["hit"]["xy"], (slice(1, 4), slice(1, 2), slice(0, 2)))


def test_a_table_wider_than_numpy_loads_by_default(saved):
    array = noise((2,), [(f"column_é中{i}", "f4") for i in range(2000)])
    with pytest.warns(UserWarning, match="format 3.0"), open_file(saved(array)) as source:
        assert_box(source, "column_é中1999", array["column_é中1999"])


@pytest.mark.parametrize(
    ("array", "dtype", "expected"),
    [
        (np.array(["é", "a\0b", ""], ">U3"), "string", ["é", "a\0b", ""]),
        (np.array([b"\0a", b"\xff"]), "bytes", [b"\0a", b"\xff"]),
        (np.array([b"a\0", b"\0\0"], "V2"), "bytes", [b"a\0", b"\0\0"]),
        (np.array([b"a\0", None], object), "bytes", [b"a\0", None]),
        (np.array("one"), "string", ["one"]),
        (np.array([np.ones(1, "i2"), np.zeros(2, "i2")], object), "int16", [[1], [0, 0]]),
    ],
)
def test_text_bytes_and_objects(saved, array, dtype, expected):
    with open_file(saved(array)) as source:
        assert (source.fields["data"].dtype, lists_of(source, "data")) == (dtype, expected)


def test_a_saved_dict(saved):
    with open_file(saved(np.array({"x": np.eye(2), "name": "run"}))) as source:
        assert (lists_of(source, "x"), lists_of(source, "name")) == ([[1, 0], [0, 1]], ["run"])


def test_a_python_2_header(saved):
    path = saved(with_header("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }", b"\1\2"))
    with open_file(path) as source:
        assert lists_of(source, "data") == [[1, 2]]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_as_a_whole(saved, compress):
    array = noise((50, 9), "f4")
    content = compress(npy_bytes(array))
    with open_file(saved(content, "a.npy.gz")) as source:
        assert source.opener() is None
        for box in ((slice(0, 20),), (slice(30, 50),), (slice(5, 9),)):
            assert_box(source, "data", array, box)
    with pytest.raises(SourceError, match="cut short"), open_file(saved(content[:-6], "a.npy.gz")) as source:
        assert_box(source, "data", array)


@pytest.mark.parametrize("kept", [7, 40, -1])
def test_truncation_is_found_at_once(saved, kept):
    with pytest.raises(SourceError, match="cut short"):
        open_file(saved(npy_bytes(np.ones(9))[:kept]))


def test_what_follows_the_array_is_not_lost_silently(saved):
    with pytest.raises(SourceError, match="several arrays"):
        open_file(saved(npy_bytes(np.ones(2)) * 2))
    with open_file(saved(npy_bytes(np.ones(2)) + b"\n")) as source:
        assert_box(source, "data", np.ones(2))


def test_values_that_cannot_be_stored(saved):
    with open_file(saved(np.ones(2, np.longdouble))) as source:
        assert "float64" in source.fields["data"].problem
    with open_file(saved(np.array(["\ud800"]))) as source, pytest.raises(SourceError, match="Unicode"):
        lists_of(source, "data")


def test_bad_headers_are_refused_in_little_time_and_memory(saved):
    def header(descr="'<f4'", shape="(1,)"):
        return with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", bytes(4))

    cases = {
        b"\x93NUMPY\x02\x00\xff\xff\xff\xff": "limit",
        b"\x93NUMPY\x09\x00": "version 9",
        header(shape=f"({10**15},)"): "cut short",
        header(shape=f"({10**30}, 0)"): "damaged",
        header(shape="(-1,)"): "damaged",
        header(shape="(" * 100_000): "damaged",
        header(shape="-" * 100_000 + "1"): "damaged",
        header(descr="__import__('os')"): "damaged",
        header(descr="()"): "damaged",
        header(descr="'S0'", shape=f"({10**15},)"): "damaged",
        header(descr="[('a', " * 40 + "'<f4'" + ")]" * 40): "nested",
    }
    said = refusals_under_a_cap(saved(content, f"{n}.npy") for n, content in enumerate(cases))
    assert [(line, word) for line, word in zip(said, cases.values(), strict=True) if word not in line] == []
