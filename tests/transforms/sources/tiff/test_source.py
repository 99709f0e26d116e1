from collections import Counter

import numpy as np
import pytest
import tifffile

from shardwright.errors import ShardwrightError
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


def scaled(path, array, *scales, **options):
    items = "".join(f'<Item name="SCALE" sample="{n}" role="scale">{s}</Item>' for n, s in enumerate(scales))
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (42113, "s", 0, "-1")]
    tifffile.imwrite(path, array, extratags=tags, **options)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_the_scale_of_gdal_is_applied(tmp_path, run, options):
    for name, scale in (("a", 0.5), ("b", 0.25)):
        scaled(tmp_path / f"{name}.tif", np.int16([[100, -1], [0, 4]]), scale, **options)
    found = [sample["data"] for sample in run(tmp_path / "*.tif").samples("train")]
    np.testing.assert_array_equal(found, [[[50, np.nan], [0, 2]], [[25, np.nan], [0, 1]]])
    with pytest.raises(ShardwrightError, match=r"scale 0\.25"):
        run(tmp_path / "*.tif", source={"decode": False})


def test_bands_of_different_scales_are_only_read_as_stored(tmp_path, run):
    scaled(tmp_path / "a.tif", PIXELS, 0.5, 1, 2)
    with pytest.raises(ShardwrightError, match="decode: false"):
        run(tmp_path / "a.tif")
    [sample] = run(tmp_path / "a.tif", source={"decode": False}).samples("train")
    np.testing.assert_array_equal(sample["data"], PIXELS)


@pytest.mark.parametrize("metadata", [{}, None])
def test_a_smaller_page_is_a_pyramid_level_only_if_it_is_marked(tmp_path, run, metadata):
    for name, mark in (("plain", 0), ("pyramid", 1)):
        with tifffile.TiffWriter(tmp_path / f"{name}.tif") as file:
            file.write(PIXELS, metadata=metadata)
            file.write(PIXELS[::2, ::2], metadata=metadata, subfiletype=mark)
    assert run(tmp_path / "pyramid.tif").count("train") == 1
    with pytest.raises(ShardwrightError, match="from: series/1"):
        run(tmp_path / "plain.tif")
    [sample] = run(tmp_path / "plain.tif", features={"small": "series/1"}).samples("train")
    np.testing.assert_array_equal(sample["small"], PIXELS[::2, ::2])


def _ome(names):
    return {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": names}}}


def _gdal(names):
    items = (
        f'<Item name="DESCRIPTION" sample="{n}" role="description">{name}</Item>'
        for n, name in enumerate(names)
    )
    tag = 42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>"
    return {"photometric": "minisblack", "planarconfig": "separate", "extratags": [tag], "metadata": None}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("named", [_ome, _gdal])
def test_channels_in_another_order_stop(tmp_path, run, named, channels_last):
    for number, names in enumerate([["DAPI", "GFP"], ["DAPI", "GFP"], ["GFP", "DAPI"]]):
        tifffile.imwrite(tmp_path / f"{number}.tif", np.full((2, 8, 8), number, "u1"), **named(names))
    source = {"channels_last": channels_last}
    assert run(tmp_path / "[01].tif", source=source).count("train") == 2
    with pytest.raises(ShardwrightError, match="the same labels in another order"):
        run(tmp_path / "*.tif", source=source)
