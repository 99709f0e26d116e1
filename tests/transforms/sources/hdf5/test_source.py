import fcntl
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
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
    reopened,
    served_remotely,
    visible,
)
from transforms import limits
from transforms.sources import registry
from transforms.sources.api import ReadOptions
from transforms.sources.hdf5 import chunks, library, shared_chunks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def write(path, data, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, **options)
    return path


@st.composite
def storage_options(draw, shape, dtype):
    if not shape or draw(st.integers(0, 4)) == 0:
        return {}
    return {
        "chunks": tuple(draw(st.integers(1, length)) for length in shape),
        "maxshape": tuple(draw(st.sampled_from([length, length + 3, None])) for length in shape),
        "compression": draw(st.sampled_from([None, "gzip", "gzip", "lzf"])),
        "shuffle": draw(st.booleans()),
        "fletcher32": draw(st.booleans()),
        "fillvalue": draw(st.sampled_from([None] if dtype.kind == "c" else [None, 1])),
    }


@settings(max_examples=250)
@given(st.data(), NUMBERS, npst.array_shapes(min_dims=0, max_side=7), st.sampled_from(["earliest", "latest"]))
def test_any_dataset_equals_h5pys(path, data, dtype, shape, version):
    with h5py.File(path, "w", libver=version, userblock_size=data.draw(st.sampled_from([0, 0, 512]))) as file:
        dataset = file.create_dataset("g/x", shape, dtype, **data.draw(storage_options(shape, dtype)))
        written = data.draw(st.just(()) | boxes(shape))
        dataset[written] = noise(shape, dtype)[written]
        expected = dataset[...]
    with open_file(path) as source, reopened(source) as worker:
        assert (source.fields["g/x"].dtype, source.fields["g/x"].shape) == (dtype.name, shape)
        for box in (data.draw(boxes(shape)), None):
            assert_box(worker, "g/x", expected, box)


@pytest.mark.parametrize("plugin", [hdf5plugin.Blosc(), hdf5plugin.Zstd(), hdf5plugin.Bitshuffle()])
def test_plugin_filters(path, plugin):
    write(path, x := np.arange(4000, dtype=">i4").reshape(-1, 8), **plugin)
    with open_file(path) as source:
        assert_box(source, "x", x)


def test_a_fresh_worker_imports_only_what_its_dataset_needs(path, monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)  # Importing netCDF4 sets it.
    with h5py.File(path, "w") as file:
        for name, options in {
            "plain": {},
            "gzip": {"compression": "gzip"},
            "zstd": hdf5plugin.Zstd(),
        }.items():
            file.create_dataset(name, data=np.ones(1000, "i8"), **options)
    script = """
import pickle, sys
source = pickle.load(sys.stdin.buffer)()
for name in ("plain", "gzip", "zstd"):
    column = source.read({name: "int64"}, (slice(0, 1000),))[name]
    print(column.values.sum(), *(module for module in ("h5py", "hdf5plugin") if module in sys.modules))
"""
    with open_file(path) as source:
        said = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(source.opener()))
    assert said.decode().splitlines() == ["1000", "1000 h5py", "1000 h5py hdf5plugin"]


def test_a_missing_filter_is_known_before_any_read(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "f4", compression=305, allow_unknown_filter=True)
    with open_file(path) as source:
        assert source.fields["x"].shape == (4,) and "number 305" in source.fields["x"].problem


@pytest.mark.parametrize(
    ("options", "memory"), [({}, 1 << 28), ({"shuffle": True, "fletcher32": True}, 1 << 28), ({}, 1 << 20)]
)
def test_each_chunk_is_inflated_once_however_many_shards_share_it(path, monkeypatch, options, memory):
    write(path, x := noise((2500, 28, 4, 7), "f4"), chunks=(1250, 1, 4, 7), compression="gzip", **options)
    monkeypatch.setattr(shared_chunks, "MEMORY_BYTES", memory)

    def read_shard(row):
        with reopen() as worker:
            assert_box(worker, "x", x, (slice(row, row + 100),))

    with (
        mock.patch.object(chunks, "unfilter", wraps=chunks.unfilter) as inflate,
        mock.patch.object(library.Library, "read") as library_read,
        open_file(path) as source,
        ThreadPoolExecutor(3) as pool,
    ):
        reopen = source.opener()
        list(pool.map(read_shard, range(0, 2500, 100)))
    assert (len(inflate.call_args_list), library_read.call_count) == (56, 0)


def test_a_file_that_is_replaced_by_one_of_the_same_size_and_date(path):
    for value in (1, 2):
        write(path, x := np.full(100, value), chunks=(100,), compression="gzip", compression_opts=0)
        os.utime(path, ns=(0, 0))
        with open_file(path) as source:
            assert_box(source, "x", x, (slice(0, 10),))
        time.sleep(0.02)  # The file system's clock is coarse.


def test_a_chunk_that_would_expand_too_far(path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 1 << 19)
    with open_file(write(path, np.zeros(1 << 20, "u1"), chunks=(1 << 20,), compression="gzip")) as source:
        assert "smaller chunks" in source.fields["x"].problem


@pytest.mark.parametrize(
    ("options", "from_the_end"),
    [
        ({"compression": "gzip"}, 1),
        ({"compression": "gzip"}, 200),
        ({"fletcher32": True}, 200),
        ({"compression": "gzip", "fletcher32": True}, 1),
    ],
)
def test_a_damaged_chunk_is_an_error(path, options, from_the_end):
    write(path, x := noise((10, 100), "u1"), chunks=(5, 100), **options)
    with h5py.File(path) as file:
        chunk = file["x"].id.get_chunk_info(1)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size - from_the_end] ^= 1
    path.write_bytes(content)
    with open_file(path) as source, pytest.raises(SourceError, match="'x' is damaged in rows 0 to 9"):
        assert_box(source, "x", x)


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_the_members_of_a_lone_table_go_by_their_own_names(path, options):
    members = [("id", ">i4"), ("pos", ">f8", (2, 3)), ("inner", [("flag", "?"), ("z", "c8")])]
    table = np.ones(5, np.dtype(members, align=True))
    table["pos"] = noise((5, 2, 3), ">f8")
    with open_file(write(path, table, **options)) as source, reopened(source) as worker:
        assert visible(source) == ["id", "pos", "inner/flag", "inner/z"]
        assert_box(worker, "x/id", table["id"])
        assert_box(worker, "inner/z", table["inner"]["z"])
        assert_box(worker, "pos", table["pos"], (slice(1, 4), slice(1, 2)))
    with h5py.File(path, "a") as file:
        file["y"] = np.arange(5)
    with open_file(path) as source:
        assert visible(source) == ["x/id", "x/pos", "x/inner/flag", "x/inner/z", "y"]


def test_text_enums_and_opaque_bytes(path):
    with h5py.File(path, "w") as file:
        file["text"] = ["é", ""]
        file["one"] = "é"
        file["ascii"] = np.array([b"\xff", b"ab"], h5py.string_dtype("ascii"))
        file["fixed"] = np.array([[b"a\0b"], [b""]])
        file["opaque"] = np.array([b"a\0", b"\0\0"], "V2")
        file["enum"] = np.array([7, 2], h5py.enum_dtype({"cat": 2, "dog": 7}, ">i2"))
        file["table"] = np.array([("é", 1)], [("name", h5py.string_dtype()), ("n", "u1")])
        file["dates"] = np.array(["2020-01-02"], h5py.opaque_dtype(np.dtype("M8[D]")))
        file["false"] = np.array([b"\xff"], h5py.string_dtype("utf-8", 1))
    with open_file(path) as source:
        assert {name: lists_of(source, name) for name in source.fields if name != "false"} == {
            "text": ["é", ""],
            "one": ["é"],
            "ascii": [b"\xff", b"ab"],
            "fixed": [[b"a\0b"], [b""]],
            "opaque": [b"a\0", b"\0\0"],
            "enum": [7, 2],
            "table/name": ["é"],
            "table/n": [1],
            "dates": [np.datetime64("2020-01-02").item()],
        }
        with pytest.raises(SourceError, match="UTF-8"):
            lists_of(source, "false")


@pytest.mark.parametrize("element", ["<i2", ">i2", ">f8", "u1"])
def test_variable_length_rows(path, element):
    rows = [np.array(row, element) for row in ([1, 2], [], [3])]
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (3,), h5py.vlen_dtype(np.dtype(element)))
        for number, row in enumerate(rows):
            dataset[number] = row
    assert rows[0].tobytes() in path.read_bytes()
    with open_file(path) as source:
        assert (source.fields["x"].dtype, source.fields["x"].shape) == (rows[0].dtype.name, (3, None))
        assert lists_of(source, "x") == [[1, 2], [], [3]]


def test_variable_length_rows_of_records(path):
    record = np.dtype([("e", "f4"), ("n", "i1")])
    with h5py.File(path, "w") as file:
        file.create_dataset("hits", (2,), h5py.vlen_dtype(record))[1] = np.array([(0.5, 1), (2, 3)], record)
    with open_file(path) as source:
        assert (lists_of(source, "e"), lists_of(source, "n")) == ([[], [0.5, 2]], [[], [1, 3]])


def test_types_that_only_the_library_can_convert(path):
    twelve_bits, padded = h5py.h5t.STD_I16LE.copy(), h5py.h5t.C_S1.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(3)
    padded.set_size(4)
    padded.set_strpad(h5py.h5t.STR_SPACEPAD)
    with h5py.File(path, "w") as file:
        for name, kind, values in ((b"n", twelve_bits, [-5, 9]), (b"s", padded, [b"ab", b"c"])):
            h5py.Dataset(h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple((2,))))[:] = np.array(
                values
            )
        file.create_dataset("vectors", (2,), ("i2", (3,)))[1] = [1, 2, 3]
    with open_file(path) as source:
        assert (lists_of(source, "n"), lists_of(source, "s")) == ([-5, 9], [b"ab", b"c"])
        assert_box(source, "vectors", np.array([[0, 0, 0], [1, 2, 3]], "i2"), (slice(1, 2), slice(1, 3)))


def test_attributes_are_hidden_fields(path):
    with h5py.File(write(path, np.ones(2)), "a") as file:
        file.attrs.update(omega=np.array([0.5, 2], ">f4"), run="é", nothing=h5py.Empty("f4"))
        file["x"].attrs.update(scale=3, names=["a", "b"])
    with open_file(path) as source, reopened(source) as worker:
        assert visible(source) == ["x"]
        found = {name: lists_of(source, name, worker) for name in source.fields if "@" in name}
    assert found == {"@omega": [0.5, 2], "@run": ["é"], "x@scale": [3], "x@names": ["a", "b"]}


def test_netcdf_packing_and_matlab_axes_are_never_silent(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in ("packed", "matlab", "plain", "time"):
            file[name] = np.full((3, 2), -1, "i2")
        file["packed"].attrs.update(scale_factor=0.25, _FillValue=[-1], _Unsigned="true")
        file["matlab"].attrs["MATLAB_class"] = np.bytes_("int16")
        file["plain"].attrs["_FillValue"] = np.nan
        file["time"].make_scale()
        file["packed"].dims[0].attach_scale(file["time"])
        file["cells"] = np.array([file.create_dataset("#refs#/a", data=[1]).ref], h5py.ref_dtype)
    with open_file(path) as source:
        fields = source.fields
        assert visible(source) == ["cells", "matlab", "packed", "plain"]
        assert (fields["packed"].dtype, fields["packed"].meaning.decoding) == ("float64", "unpacked")
        assert "(2, 3)" in fields["matlab"].ambiguity and fields["plain"].meaning.missing is None
        assert [name for name in fields if fields[name].problem] == ["cells"]
        assert "references" in fields["cells"].problem
    with open_file(path, decode=False) as source:
        assert lists_of(source, "packed") == [[-1, -1]] * 3


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 8, 8, 8)}])
def test_a_huge_dataset_that_was_never_written(path, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1000, 1024, 1024, 520), "f4", **options)
    with open_file(path) as source:
        assert source.fields["x"].nbytes > 2e12 and "never written" in source.fields["x"].ambiguity
        assert source.read({"x": "float32"}, (slice(9, 10),) * 4)["x"].values.tolist() == [0]


def test_a_locked_file_is_read(path):
    with open(write(path, x := np.arange(3), compression="lzf")) as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with open_file(path) as source:
            assert_box(source, "x", x)


def test_a_file_that_its_writer_has_not_closed(path):
    with h5py.File(path.with_name("live.h5"), "w", libver="latest") as file:
        file["x"] = [1]
        file.flush()
        path.write_bytes(path.with_name("live.h5").read_bytes())
    with pytest.raises(SourceError, match="still writing"):
        open_file(path)


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_file_that_this_process_has_open_is_read(path, mode):
    with h5py.File(write(path, x := np.arange(3)), mode) as file:
        with open_file(path) as source:
            assert_box(source, "x", x)
        assert file["x"][2] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: content[:9] + bytes(len(content)), "damaged"),
        (lambda content: content.replace(b"SNOD", b"XXXX"), "damaged"),
    ],
)
def test_files_that_cannot_be_opened(path, change, message):
    path.write_bytes(change(write(path, np.ones(99)).read_bytes()))
    with pytest.raises(SourceError, match=message):
        open_file(path)


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 500), "compression": "gzip"}, {"compression": "lzf"}])
def test_a_remote_file_is_fetched_about_once(path, monkeypatch, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=(x := noise((2000, 1000), "u1")), **options)
        file["y"] = y = np.arange(2000)
    url, fetched = served_remotely(path, monkeypatch)
    with registry.open_source(url, None, ReadOptions()) as source:
        with reopened(source) as worker:
            assert_box(worker, "y", y)
        with reopened(source) as worker:
            for start in range(0, 2000, 500):
                assert_box(worker, "x", x, (slice(start, start + 500),))
    assert x.nbytes < sum(fetched) < 1.25 * path.stat().st_size
