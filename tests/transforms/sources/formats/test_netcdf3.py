import gzip
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import SourceError
from tests.transforms.sources.formats.writers import cut, new_netcdf, read, save_netcdf3
from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source


def save_weather(path, format):
    with new_netcdf(path, format) as file:
        file.title = "Zürich"
        file.createDimension("time", None), file.createDimension("level", 3)
        time = file.createVariable("time", "f8", ("time",))
        time.units, time[:] = "days since 2020-01-01", [0, 1.5]
        file.createVariable("level", "i4", ("level",))[:] = [850, 700, 500]
        packed = file.createVariable("température", "i2", ("time", "level"), fill_value=-1)
        packed.setncatts({"scale_factor": np.float32(0.5), "add_offset": np.float32(270), "units": "K"})
        packed[:] = np.ma.masked_equal([[280, 0, 275.5], [281, 282, 283]], 0)
        file.createVariable("half_written", "f4", ("time",))[:] = np.ma.masked_equal([1, 0], 0)
        flags = file.createVariable("flags", "i1", ("time",))
        flags.setncatts({"_Unsigned": "true", "valid_max": np.int8(100)})
        flags[:] = [-56, 3]
    return path


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"])
@pytest.mark.parametrize("decode", [None, True, False])
def test_it_reads_as_the_same_data_in_netcdf_4(tmp_path, format, decode):
    fields, found = read(save_weather(tmp_path / "3.nc", format), decode=decode)
    expected_fields, expected = read(save_weather(tmp_path / "4.nc", "NETCDF4"), decode=decode)
    for name in ("time", "time/datetime", "level", "température", "half_written", "flags"):
        assert fields[name] == replace(expected_fields[name], chunks=())
        np.testing.assert_array_equal(found[name], expected[name])
    assert found["@title"] == "Zürich"


@given(st.sampled_from(["i1", "i2", "f8"]), st.booleans(), st.data())
def test_any_part_of_a_record_variable(tmp_path_factory, dtype, is_alone, data):
    array = np.arange(75).reshape(5, 3, 5).astype(dtype)
    path = save_netcdf3(
        tmp_path_factory.mktemp("nc") / "a.nc", **{} if is_alone else {"w": array[:, 0]}, x=array
    )
    ends = [data.draw(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True)) for n in array.shape]
    slices = tuple(slice(*sorted(pair)) for pair in ends)[: data.draw(st.integers(1, 3))]
    with open_source(str(path), None, ReadOptions()) as source:
        assert source.read({"x": array.dtype.name}, slices)["x"].dense().tolist() == array[slices].tolist()


def test_characters_make_texts_also_in_a_compressed_file(tmp_path):
    save_netcdf3(tmp_path / "a.nc", name=np.array([b"ab", b"c"]).view("S1").reshape(2, 2))
    (tmp_path / "a.nc.gz").write_bytes(gzip.compress((tmp_path / "a.nc").read_bytes()))
    assert read(tmp_path / "a.nc.gz")[1] == {"name": [b"ab", b"c"]}


def test_a_file_that_lacks_its_last_value_is_refused(tmp_path):
    with pytest.raises(SourceError, match="cut short within 'x'"):
        read(cut(save_netcdf3(tmp_path / "a.nc", x=np.arange(5.0)), -1))


def test_cdf_5_is_refused_with_the_command_that_rewrites_it(tmp_path):
    with pytest.raises(SourceError, match="nccopy"):
        read(save_weather(tmp_path / "a.nc", "NETCDF3_64BIT_DATA"))
