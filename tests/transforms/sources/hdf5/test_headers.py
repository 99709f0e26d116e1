import contextlib

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from shardwright.errors import SourceError
from shardwright.io import storage
from tests.transforms.sources.arrays import assert_box, lists_of, open_file
from transforms.sources.hdf5.headers import simple_catalog

NUMBERS = st.one_of(npst.integer_dtypes(), npst.unsigned_integer_dtypes(), npst.floating_dtypes())
ARRAYS = npst.arrays(NUMBERS, npst.array_shapes(min_dims=0, max_side=3))
NAMES = st.text("abC _", min_size=1, max_size=12)
TEXTS = st.sampled_from(
    ["é", b"raw", np.bytes_("fixed"), ["a", "b"], np.array("é".encode(), h5py.string_dtype(length=3))]
)
ATTRIBUTES = st.dictionaries(NAMES, ARRAYS | TEXTS, max_size=3)
TREES = st.recursive(
    st.tuples(ARRAYS, ATTRIBUTES),
    lambda inner: st.tuples(st.dictionaries(NAMES, inner, max_size=12), ATTRIBUTES),
    max_leaves=14,
)


def write(item, members, attributes):
    for name, (value, own) in members.items():
        if isinstance(value, dict):
            write(item.create_group(name), value, own)
        else:
            item.create_dataset(name, data=value).attrs.update(own)
    item.attrs.update(attributes)


@contextlib.contextmanager
def from_memory(path, **options):
    with storage.served_from_memory(str(path), path.read_bytes()), open_file(path, **options) as source:
        yield source


@settings(max_examples=25)
@given(st.dictionaries(NAMES, TREES, max_size=10), ATTRIBUTES)
def test_headers_give_the_fields_and_values_that_the_library_gives(tmp_path_factory, members, attributes):
    path = tmp_path_factory.mktemp("simple") / "a.h5"
    with h5py.File(path, "w") as file:
        write(file, members, attributes)
    assert simple_catalog(path.read_bytes())
    with from_memory(path) as ours, open_file(path) as walked, h5py.File(path) as file:
        assert ours.fields == walked.fields
        assert [n for n in ours.fields if "@" not in n] == [n for n in walked.fields if "@" not in n]
        for name, field in ours.fields.items():
            owner, _, attribute = name.partition("@")
            if field.dtype in ("string", "bytes"):
                assert lists_of(ours, name) == lists_of(walked, name)
            else:
                item = file[owner or "/"]
                assert_box(ours, name, np.asarray(item.attrs[attribute] if attribute else item[...]))


@pytest.mark.parametrize("decode", [None, True, False])
@pytest.mark.parametrize(
    "attributes",
    [
        {"note": "first in the heap", "units": "µm"},
        {"units": np.bytes_("K"), "_FillValue": np.array(2, ">i2"), "valid_range": [0, 2]},
        {"units": "days since 2000-01-01", "calendar": "standard"},
        {"scale_factor": 0.5, "add_offset": np.float32(3), "missing_value": 1},
        {"_Unsigned": "true"},
    ],
)
def test_attributes_mean_what_they_mean_to_the_walk(tmp_path, attributes, decode):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        write(file, {"x": (np.int16([-1, 1, 2]), attributes), "y": (np.ones(3), attributes)}, attributes)
    assert simple_catalog(path.read_bytes(), decode)
    with from_memory(path, decode=decode) as ours, open_file(path, decode=decode) as walked:
        assert ours.fields == walked.fields
        for name in ours.fields:
            np.testing.assert_equal(lists_of(ours, name), lists_of(walked, name))


MEANINGFUL = ["bounds", "coordinates", "CLASS", "DIMENSION_LABELS", "MATLAB_class"]
NOT_SIMPLE = {
    "chunks": lambda file: file.create_dataset("y", data=[1], chunks=(1,)),
    "never written": lambda file: file.create_dataset("y", (3,), "f4"),
    "external": lambda file: file.create_dataset("y", (1,), "u1", external=[(file.filename, 0, 1)]),
    "no rows": lambda file: file.create_dataset("y", (0,), "f4"),
    "text": lambda file: file.update(y=np.array([b"a"])),
    "records": lambda file: file.update(y=np.zeros(2, "i4,f4")),
    "enum": lambda file: file.update(y=np.zeros(2, h5py.enum_dtype({"a": 0}, "u1"))),
    "named type": lambda file: file.update(y=np.dtype("f4")),
    "soft link": lambda file: file.update(y=h5py.SoftLink("/x")),
    "link to a file": lambda file: file.update(y=h5py.ExternalLink("b.h5", "x")),
    "name beyond ASCII": lambda file: file.create_group("é"),
    "cycle": lambda file: file.update(y=file["/"]),
    "frame": lambda file: file.create_group("t").attrs.update(pandas_type="frame"),
    "netCDF": lambda file: file.attrs.update(_NCProperties="version=2"),
    **{name: lambda file, name=name: file["x"].attrs.update({name: 1}) for name in MEANINGFUL},
}


@pytest.mark.parametrize("kind", NOT_SIMPLE)
def test_any_other_file_is_left_to_the_library(tmp_path, kind):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2]
        NOT_SIMPLE[kind](file)
    assert simple_catalog((tmp_path / "a.h5").read_bytes()) is None


def test_a_damaged_file_gives_an_error_or_what_the_library_gives(tmp_path):
    path, random = tmp_path / "a.h5", np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file.update(x=random.random((4, 3)), y=np.arange(4))
    data, compared = path.read_bytes(), 0
    assert not any(simple_catalog(data[:size]) for size in range(0, len(data), 7))
    for at in np.flatnonzero(np.frombuffer(data[:2048], "u1")):
        path.write_bytes(damaged := data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :])
        if not simple_catalog(damaged):
            continue
        with from_memory(path) as ours, contextlib.suppress(SourceError), open_file(path) as walked:
            for name in (name for name, field in walked.fields.items() if not field.problem):
                np.testing.assert_equal(lists_of(ours, name), lists_of(walked, name))
                compared += 1
    assert compared > 20
