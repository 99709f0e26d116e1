import numpy as np
import pytest
import tifffile

from shardwright.errors import ShardwrightError


def test_a_stack_in_depth_is_no_time_series(tmp_path, run):
    for value, axes in enumerate(("ZCYX", "TCYX")):
        stack = np.full((2, 2, 8, 8), value, "uint8")
        tifffile.imwrite(tmp_path / f"{axes}.tif", stack, imagej=True, metadata={"axes": axes})
    with pytest.raises(ShardwrightError, match="has the axes"):
        run(tmp_path / "*.tif")


def test_planar_beside_interleaved_gets_its_line(tmp_path, run):
    pixels = np.arange(8 * 8 * 3, dtype="uint8").reshape(8, 8, 3)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    tifffile.imwrite(tmp_path / "b.tif", pixels.T, photometric="rgb", planarconfig="separate")
    with pytest.raises(ShardwrightError, match="channels_last: true"):
        run(tmp_path / "*.tif")
    assert run(tmp_path / "*.tif", source={"channels_last": True}).count("train") == 2
