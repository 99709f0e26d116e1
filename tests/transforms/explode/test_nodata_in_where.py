import netCDF4
import pytest

from shardwright import ShardwrightError
from tests.helpers import values


@pytest.fixture
def depths(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 4)
        file.createVariable("depth", "f4", "n", fill_value=-9999)[:] = [1, -9999, 7, 2]
        file.createVariable("site", "i4", "n")[:] = [10, 11, 12, 13]
    return tmp_path / "a.nc"


def test_a_cut_does_not_take_nodata_for_a_number(depths, run):
    with pytest.raises(ShardwrightError, match=r"row 1: 'depth' holds -9999.0.*`where` would compute"):
        run(depths, features=["site"], where="depth < 5")


@pytest.mark.parametrize(
    ("lines", "sites"),
    [
        ({"where": "where((depth == -9999.0), nan, depth) < 5"}, [10, 13]),
        ({"where": "depth < 5 and depth != -9999"}, [10, 13]),
        ({"where": "depth < 5", "ignore_nodata": ["depth"]}, [10, 11, 13]),
        ({"where": "site > 10"}, [11, 12, 13]),
    ],
)
def test_a_cut_that_deals_with_nodata(depths, run, lines, sites):
    assert values(run(depths, features=["site"], **lines), "site") == sites
