from collections import Counter

import numpy as np
import pytest
import tifffile

from transforms.sources.api import ReadOptions
from transforms.sources.tiff import pixels, source

PIXELS = np.random.default_rng(0).integers(0, 255, (64, 96, 3), "uint8")


@pytest.mark.parametrize(("room", "decodings"), [(6, 2 * 3), (3, 2 * 3), (2, 2 * (2 + 4 * 4))])
def test_reading_row_by_row_decodes_a_tile_once_if_its_row_fits(tmp_path, monkeypatch, room, decodings):
    monkeypatch.setattr(source, "_SMALL_BYTES", 0)
    monkeypatch.setattr(pixels, "_CACHE_BYTES", room * 32 * 32 * 3)
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, tile=(32, 32), compression="zlib")
    opened = source.open_source(str(tmp_path / "a.tif"), ReadOptions())
    decoded, decode = Counter(), opened._segment
    monkeypatch.setattr(opened, "_segment", lambda *args: decoded.update([args[2:]]) or decode(*args))
    for row, column in np.ndindex(8, 12):
        slices = np.s_[8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
        np.testing.assert_array_equal(opened.read({"data": "uint8"}, slices)["data"].dense(), PIXELS[slices])
    assert decoded.total() == decodings


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"tile": (16, 16), "compression": "zlib"}])
@pytest.mark.parametrize("explode", ["file", {"tiles": [32, 96]}])
def test_channels_last_joins_planar_and_interleaved_files(tmp_path, run, monkeypatch, options, explode):
    monkeypatch.setattr(source, "_SMALL_BYTES", 0)
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="rgb", **options)
    planes = PIXELS[::-1].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "b.tif", planes, photometric="rgb", planarconfig="separate", **options)
    dataset = run(tmp_path / "*.tif", source={"channels_last": True}, explode=explode)
    found = np.concatenate([sample["data"] for sample in dataset.samples("train")])
    np.testing.assert_array_equal(found, np.concatenate([PIXELS, PIXELS[::-1]]))


def test_channels_last_moves_the_channels_of_a_hyperstack(tmp_path, run):
    stack = np.arange(5 * 2 * 6 * 7, dtype="uint16").reshape(5, 2, 6, 7)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    [sample] = run(tmp_path / "a.tif", source={"channels_last": True}).samples("train")
    np.testing.assert_array_equal(sample["data"], stack.transpose(0, 2, 3, 1))
