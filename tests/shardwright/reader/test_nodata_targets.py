import netCDF4
import numpy as np


def test_nodata_in_a_target_is_no_number(run, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 3)
        file.createVariable("x", "f4", "n")[:] = [1, 2, 3]
        file.createVariable("depth", "f4", "n", fill_value=-9999)[:] = [5, -9999, 7]
    dataset = run(tmp_path / "a.nc", target="depth")
    [(_, y)] = dataset.batches("train", 3, supervised=True)
    np.testing.assert_equal(y, [5, np.nan, 7])
    assert y.dtype == np.float32
    [(_, y)] = dataset.batches("train", 3, supervised=True, normalise=["depth"])
    np.testing.assert_equal(y, [-1, 0, 1])
