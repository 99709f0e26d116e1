"""Images keep the values that their files store, and what does not belong together stops the run."""

import struct
import zlib

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from shardwright.errors import ShardwrightError
from shardwright.reader.images import IMAGE_FORMATS
from tests.transforms.sources.arrays import open_file, reopened
from tests.transforms.sources.test_images import PIXELS, assert_array

DEEP = np.random.default_rng(1).integers(0, 4096, (6, 8, 4), np.uint16)


def values(dataset, name):
    return [sample[name] for sample in dataset.samples("train")]


def grey_png(array, bits):
    rows = np.packbits(np.unpackbits(array[..., None], axis=2)[..., -bits:].reshape(len(array), -1), axis=1)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", *array.shape[::-1], bits, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes()),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def netpbm(magic, array, maxval):
    body = " ".join(map(str, array.flat)).encode()
    if magic in ("P5", "P6"):
        body = array.astype(">u2" if maxval > 255 else "u1").tobytes()
    return f"{magic}\n# 1 2\n8 6\n{maxval}\n".encode() + body


def jp2(array, **options):
    return imagecodecs.jpeg2k_encode(array, reversible=True, **options)


@pytest.mark.parametrize(
    ("name", "array", "encode"),
    [
        *(("a.png", DEEP[..., :count], imagecodecs.png_encode) for count in (2, 3, 4)),
        ("a.png", (DEEP[..., 0] % 4).astype("uint8"), lambda array: grey_png(array, 2)),
        ("a.png", (DEEP[..., 0] % 16).astype("uint8"), lambda array: grey_png(array, 4)),
        ("a.ppm", DEEP[..., :3], lambda array: netpbm("P6", array, 65535)),
        ("a.ppm", DEEP[..., :3], lambda array: netpbm("P3", array, 4095)),
        ("a.pgm", DEEP[..., 0].astype("int32"), lambda array: netpbm("P5", array, 4095)),
        ("a.pgm", DEEP[..., 0].astype("int32"), lambda array: netpbm("P5", array, 65535)),
        ("a.pgm", (DEEP[..., 0] % 4).astype("uint8"), lambda array: netpbm("P2", array, 3)),
        ("a.jp2", DEEP[..., :3], jp2),
        ("a.jp2", DEEP[..., 0], jp2),
        ("a.jp2", DEEP[..., 0], lambda array: jp2(array, bitspersample=12)),
        ("a.jp2", DEEP[..., 0].astype("int16") - 2000, jp2),
    ],
)
def test_pixels_are_the_stored_values(tmp_path, name, array, encode):
    (tmp_path / name).write_bytes(encode(np.ascontiguousarray(array)))
    assert_array(tmp_path / name, "image", array, pixels=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_every_orientation_is_turned_as_pillow_does(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x112] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif)
    with Image.open(path) as image:
        assert_array(path, "image", np.asarray(ImageOps.exif_transpose(image)), pixels=True)
    assert (open_file(path).image_size, open_file(path).orientation) == ((40, 56), orientation)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_palette_gives_colours_and_a_label_its_indices(tmp_path, run, suffix):
    indices = PIXELS[..., 0] % 2
    palettes = np.array([[[255, 0, 0], [0, 9, 0]], [[0, 0, 255], [7, 7, 7]]], np.uint8)
    for name, palette in zip("ab", palettes, strict=True):
        image = Image.fromarray(indices)
        image.putpalette(palette.tobytes())
        image.save(tmp_path / f"{name}.{suffix}")
    files, own = tmp_path / f"*.{suffix}", "data" if suffix == "tif" else "image"
    inputs = run(files, features={"x": {"from": own, "dtype": "uint8"}})
    np.testing.assert_array_equal(values(inputs, "x"), palettes[:, indices])
    np.testing.assert_array_equal(values(run(files, weights={"label": own}), own), [indices] * 2)
    np.testing.assert_array_equal(values(run(files, features={"indices": {}}), "indices"), [indices] * 2)
    (tmp_path / "t.csv").write_text(f"x,y\na.{suffix},b.{suffix}\n")
    table = run(
        tmp_path / "t.csv", features={name: {"load": "array"} for name in "xy"}, weights={"label": "y"}
    )
    np.testing.assert_array_equal(values(table, "x"), [palettes[0, indices]])
    np.testing.assert_array_equal(values(table, "y"), [indices])
    asked = run(tmp_path / "t.csv", features={"x": {"load": "indices"}})
    np.testing.assert_array_equal(values(asked, "x"), [indices])


def test_masks_that_number_their_colours_differently_stop(tmp_path, run):
    for name, palette in (("a", [0, 0, 0, 255, 0, 0]), ("b", [255, 0, 0, 0, 0, 0])):
        mask = Image.fromarray(PIXELS[..., 0] % 2)
        mask.putpalette(palette)
        mask.save(tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text("y,n\na.png,1\nb.png,2\n")
    for path, spec in (("*.png", {"from": "image"}), ("t.csv", {"load": "array"})):
        with pytest.raises(ShardwrightError, match="index 1 for the colour #000000"):
            run(tmp_path / path, features={"y": spec}, weights={"label": "y"})


def test_cmyk_beside_rgb_stops(tmp_path, run):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "b.jpg")
    (tmp_path / "t.csv").write_text("x,n\na.jpg,1\nb.jpg,2\n")
    for path, features in (("*.jpg", {"image": {"dtype": "uint8"}}), ("t.csv", {"x": {"load": "array"}})):
        with pytest.raises(ShardwrightError, match="CMYK"):
            run(tmp_path / path, features=features)


@pytest.mark.parametrize("metadata", [None, {}])
def test_planar_beside_interleaved_stops(tmp_path, run, metadata):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="rgb", metadata=metadata)
    planes = PIXELS.transpose(2, 0, 1)
    tifffile.imwrite(
        tmp_path / "b.tif", planes, photometric="rgb", planarconfig="separate", metadata=metadata
    )
    with pytest.raises(ShardwrightError, match="has the axes"):
        run(tmp_path / "*.tif")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}])
def test_appended_planes_are_a_stack(tmp_path, options):
    planes = DEEP.transpose(2, 0, 1)
    for plane in planes:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, **options)
    assert_array(tmp_path / "a.tif", "data", planes)


def test_series_that_make_no_array_are_taken_by_name(tmp_path, run):
    for array in (PIXELS, DEEP[..., 0]):
        tifffile.imwrite(tmp_path / "a.tif", array, append=True)
    with pytest.raises(ShardwrightError, match="from: series/1"):
        run(tmp_path / "a.tif")
    both = run(tmp_path / "a.tif", features={"image": {"from": "series/0"}, "second": {"from": "series/1"}})
    np.testing.assert_array_equal(values(both, "image"), [PIXELS])
    np.testing.assert_array_equal(values(both, "second"), [DEEP[..., 0]])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((50, 70), {"tile": (16, 32)}),
        ((50, 70, 3), {"tile": (16, 16), "compression": "jpeg"}),
        ((50, 70, 3), {"rowsperstrip": 7, "compression": "lzw", "predictor": True, "byteorder": ">"}),
        ((3, 50, 70), {"tile": (32, 16), "photometric": "rgb", "planarconfig": "separate"}),
        ((2, 1, 5, 20, 30), {"rowsperstrip": 6, "compression": "zstd"}),
        ((5, 20, 30, 1), {"compression": "zlib"}),
        ((20, 40, 30), {"tile": (16, 16, 16), "volumetric": True}),
    ],
)
def test_any_box_of_a_tiff_is_what_tifffile_reads(tmp_path, monkeypatch, shape, options):
    monkeypatch.setattr("transforms.sources.tiff.source._SMALL_BYTES", 0)
    random, path = np.random.default_rng(2), tmp_path / "a.tif"
    dtype = "uint8" if options.get("compression") == "jpeg" else "uint16"
    tifffile.imwrite(path, random.integers(0, 255, shape, dtype), **options)
    expected, source = tifffile.imread(path), reopened(open_file(path))
    monkeypatch.delattr(tifffile.TiffFile, "asarray")
    for _ in range(20):
        ends = [sorted(random.choice(length + 1, 2, replace=False).tolist()) for length in shape]
        box = tuple(slice(*each) for each in ends[: random.integers(1, len(shape) + 1)])
        np.testing.assert_array_equal(source.read({"data": dtype}, box)["data"].dense(), expected[box])


def test_a_huge_tiff_of_zeros_is_read_by_tile(tmp_path):
    zeros, last = (imagecodecs.zstd_encode(np.full((1024, 1024), value, "uint8")) for value in (0, 7))
    tiles = iter([zeros] * (33 * 33 - 1) + [last])
    options = {"shape": (33792, 33792), "dtype": "uint8", "tile": (1024, 1024), "compression": "zstd"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    corner = reopened(open_file(tmp_path / "a.tif")).read({"data": "uint8"}, (slice(32767, 32769),) * 2)
    assert corner["data"].dense().tolist() == [[0, 0], [0, 7]]


def geotiff(path, array, x=500_000.0, crs=32633, nodata=""):
    keys = (1, 1, 0, 1, 3072, 0, 1, crs)
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, x, 4e6, 0)), (34735, "H", 8, keys)]
    tifffile.imwrite(path, array, extratags=[*tags, (42113, "s", 0, nodata)] if nodata else tags)


@pytest.mark.parametrize(
    ("dtype", "text", "missing"),
    [("int16", "-9999", -9999), ("float32", "-3.40282e+38", np.finfo("f").min), ("float32", "nan", None)],
)
def test_a_geotiff_has_its_place_and_missing_value(tmp_path, dtype, text, missing):
    geotiff(tmp_path / "a.tif", np.zeros((4, 5), dtype), nodata=text)
    meaning = open_file(tmp_path / "a.tif").fields["data"].meaning
    assert (meaning.missing and meaning.missing.values[0]) == missing
    assert (np.array(meaning.placement.affine) @ [2, 1, 1]).tolist() == [500_010, 4e6 - 20, 1]
    assert meaning.placement.system == "EPSG:32633"


def picture(height, width, orientation=1):
    exif = Image.Exif()
    exif[0x112] = orientation
    return lambda path: Image.new("L", (width, height)).save(path, exif=exif)


def volume(sign):
    return nibabel.Nifti1Image(np.zeros((4, 5, 6), "uint8"), np.diag([sign, 1, 1, 1.0])).to_filename


def raster(**options):
    return lambda path: geotiff(path, np.zeros((4, 5), "uint8"), **options)


@pytest.mark.parametrize(
    ("suffix", "image", "mask", "cause"),
    [
        ("png", picture(20, 30), picture(20, 30), None),
        ("png", picture(20, 30, 6), picture(20, 30, 6), None),
        ("png", picture(20, 30), picture(10, 15), "is 10 x 15, and .* is 20 x 30"),
        ("png", picture(20, 30, 6), picture(20, 30), "EXIF"),
        ("png", picture(20, 30, 3), picture(20, 30), "EXIF"),
        ("nii", volume(1), volume(1), None),
        ("nii", volume(1), volume(-1), "affine"),
        ("tif", raster(), raster(x=500_020.0), "affine"),
        ("tif", raster(), raster(crs=32634), "coordinate system"),
    ],
)
@pytest.mark.parametrize("load", ["bytes", "array"])
def test_a_mask_that_a_table_names_must_fit_its_image(tmp_path, run, suffix, image, mask, cause, load):
    image(tmp_path / f"a.{suffix}")
    mask(tmp_path / f"b.{suffix}")
    (tmp_path / "t.csv").write_text(f"x,y\na.{suffix},b.{suffix}\n")
    features = {"x": {"load": load}, "y": {"load": "array"}}
    assert len(values(run(tmp_path / "t.csv", features=features, target="y"), "y")) == 1
    if cause:
        with pytest.raises(ShardwrightError, match=f"line 2.*{cause}"):
            run(tmp_path / "t.csv", features=features, weights={"label": "y"})
    confirmed = {"ignore_meaning": ["y"]} if cause else {}
    dataset = run(tmp_path / "t.csv", features=features, weights={"label": "y"}, **confirmed)
    assert len(values(dataset, "y")) == 1


@pytest.mark.parametrize(("offset", "value"), [(76, 0.0), (80, -2.0), (108, 0.0)])
def test_nifti_with_qfac_0_a_negative_voxel_size_or_no_offset(tmp_path, offset, value):
    image, affine = nibabel.Nifti1Image(DEEP, None), np.diag([2.0, 3, 4, 1])
    image.set_qform(affine, 1)
    data = bytearray(image.to_bytes())
    struct.pack_into("<f", data, offset, value)
    (tmp_path / "a.nii").write_bytes(data)
    assert_array(tmp_path / "a.nii", "data", DEEP)
    assert_array(tmp_path / "a.nii", "@affine", affine)


def test_no_photo_of_a_class_folder_is_passed_over(tmp_path, run):
    (tmp_path / "cat").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / "cat/a.jpg")
    if "AVIF" in IMAGE_FORMATS:
        Image.fromarray(PIXELS).save(tmp_path / "cat/b.avif")
    files = [path.read_bytes() for path in sorted(tmp_path.glob("cat/*"))]
    assert values(run(tmp_path / "{label}/*"), "image") == files
    (tmp_path / "cat/c.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    with pytest.raises(ShardwrightError, match=r"c\.heic.*Save it as PNG"):
        run(tmp_path / "{label}/*")


@pytest.fixture
def annotated(tmp_path, run):
    def annotated(texts, **recipe):
        for number, text in enumerate(texts):
            Image.fromarray(PIXELS + number).save(tmp_path / f"im{number}.jpg")
            (tmp_path / f"im{number}.txt").write_bytes(text.encode())
        files = {"image": str(tmp_path / "im{n}.jpg"), "y": str(tmp_path / "im{n}.txt")}
        return run([], source={"files": files}, **recipe)

    return annotated


def test_a_caption_gives_its_text(annotated):
    texts = ["", "a cat", "2 dogs, 1 ball", 'A "café".\nAt night, in 2020.', "NA"]
    assert values(annotated([text and f"{text}\r\n" for text in texts]), "y") == texts


def test_an_empty_label_file_has_no_rows(annotated, tmp_path):
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    texts = ["", "0 0.5 0.4 0.2 0.1\n1 0.3 0.6 0.1 0.2\n", "\n", "1 0.1 0.2 0.3 0.4\n"]
    features = {"kind": {"from": "y/column_1"}, "x": {"from": "y/column_2"}}
    dataset = annotated(texts, features=features)
    assert [each.tolist() for each in values(dataset, "kind")] == [[], [0, 1], [], [1]]
    assert [each.tolist() for each in values(dataset, "x")] == [[], [0.5, 0.3], [], [0.1]]
    assert [len(each) for each in values(annotated(texts), "y/column_5")] == [0, 2, 0, 1]
