"""Pillow, tifffile, nibabel and SciPy judge the formats that they write."""

import gzip
import io
import os
import struct
import sys
import zlib

import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image, ImageOps

from shardwright.errors import ShardwrightError, SourceError
from tests.transforms.sources.arrays import open_file, reopened
from transforms.sources.api import ReadOptions
from transforms.sources.common import memory
from transforms.sources.registry import formats, open_source

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)


def checked(path, **options):
    source = open_file(path, **options)
    source.verify(list(source.fields))
    return source


def assert_array(path, name, expected, **options):
    source = checked(path, **options)
    assert (source.fields[name].dtype, source.fields[name].shape) == (expected.dtype.name, expected.shape)
    for reader in (source, reopened(source)) if source.opener() else (source,):
        for box in ((slice(0, len(expected)),), (slice(1, 2), slice(1, 3))):
            np.testing.assert_array_equal(
                reader.read({name: expected.dtype.name}, box)[name].dense(), expected[box]
            )


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "webp", "ppm"])
def test_an_image_gives_its_own_bytes_and_a_cut_one_is_bad(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS).save(path)
    data = path.read_bytes()
    source = open_file(path)
    assert source.one_sample
    assert reopened(source).read({"image": "bytes"}, ())["image"].values.to_pylist() == [data]
    assert_array(path, "image", np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), pixels=True)
    for kept in (20, len(data) // 2, len(data) - 40):
        path.write_bytes(data[:kept])
        for pixels in (False, True):
            with pytest.raises(SourceError, match="not a sound image"):
                open_file(path, pixels=pixels)


def test_pixels_are_upright_and_a_palette_gives_a_label_its_indices(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert upright.shape == (56, 40, 3)
    assert_array(tmp_path / "a.jpg", "image", upright, pixels=True)
    mask = Image.fromarray(PIXELS[..., 0] % 3)
    mask.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    mask.save(tmp_path / "mask.png")
    assert_array(tmp_path / "mask.png", "image", PIXELS[..., 0] % 3, pixels=True, is_label=True)
    Image.fromarray(PIXELS[..., 0] > 99).save(tmp_path / "bits.png")
    bits = open_file(tmp_path / "bits.png", pixels=True).read({"image": "bool"}, (slice(0, 40),))["image"]
    assert bits.values.tobytes() == (PIXELS[..., 0] > 99).tobytes()


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_a_tiff_stack_is_what_tifffile_reads_and_a_cut_one_is_bad(tmp_path, options):
    path, stack = tmp_path / "a.tif", PIXELS.T.astype(np.uint16) * 200
    tifffile.imwrite(path, stack, photometric="minisblack", metadata=None, **options)
    assert_array(path, "data", stack)
    data = path.read_bytes()
    for kept in (len(data) // 3, len(data) * 3 // 4):
        path.write_bytes(data[:kept])
        with pytest.raises(SourceError, match="not a sound TIFF"):
            checked(path)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("scaled", [False, True])
def test_a_volume_is_what_nibabel_reads_and_a_cut_one_is_bad(tmp_path, kind, name, scaled):
    path, affine = tmp_path / name, np.diag([2.0, 3, 4, 1])
    kind(PIXELS / 7 if scaled else PIXELS.astype(np.int16), affine, dtype=np.int16).to_filename(path)
    assert_array(path, "data", np.asarray(nibabel.load(path, mmap=False).dataobj))
    assert_array(path, "@affine", affine)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(SourceError, match="Fetch it again"):
        checked(path)


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_variables_are_what_scipy_reads(tmp_path, compressed):
    path, sparse = tmp_path / "a.mat", scipy.sparse.random(5, 7, 0.3, "csc", random_state=0)
    names = np.array(["ab", "c"], object)
    variables = {"x": PIXELS, "z": PIXELS * 1j, "s": {"inner": np.eye(3)}, "names": names, "m": sparse}
    scipy.io.savemat(path, variables, do_compression=compressed)
    for name, expected in {
        "x": PIXELS,
        "z": PIXELS * 1j,
        "s/inner": np.eye(3),
        "m": sparse.toarray(),
    }.items():
        assert_array(path, name, expected)
    assert open_file(path).read({"names": "string"}, (slice(0, 2),))["names"].values.to_pylist() == [
        b"ab",
        b"c",
    ]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(SourceError, match="not a sound MATLAB file"):
        open_file(path)


def test_an_absurd_size_is_refused_by_a_stated_limit(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(2**31)
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    header.set_data_offset(352)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(99)))
    scipy.io.savemat(tmp_path / "a.mat", {})
    bomb = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
    with open(tmp_path / "a.mat", "ab") as file:
        file.write(struct.pack("<II", 15, len(bomb)) + bomb)
    for path in tmp_path.iterdir():
        with pytest.raises(SourceError, match=r"claims.*limit"):
            open_file(path)


def test_a_missing_library_names_its_extra_and_is_no_bad_file(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(ShardwrightError, match=r'pip install "\.\[tiff\]"') as raised:
        open_file(tmp_path / "a.tif")
    assert not isinstance(raised.value, SourceError)


@pytest.mark.parametrize("format", [None, *formats()])
def test_a_pointer_and_a_pipe_get_their_true_cause(tmp_path, format):
    (tmp_path / "a.csv").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("a.csv", "git lfs pull"), ("pipe", "it is a pipe")):
        with pytest.raises(SourceError, match=cause):
            open_source(str(tmp_path / name), format, ReadOptions())


@pytest.mark.parametrize("spilled", [False, True])
def test_a_table_loads_arrays_of_every_image_format(tmp_path, run, monkeypatch, spilled):
    if spilled:
        monkeypatch.setattr(memory, "DECODED_AGAIN_BYTES", 0)
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, compression="zlib")
    nibabel.Nifti1Image(PIXELS, np.eye(4)).to_filename(tmp_path / "a.nii.gz")
    scipy.io.savemat(tmp_path / "a.mat", {"x": PIXELS})
    (tmp_path / "t.csv").write_text("path,y\na.png,0\na.tif,1\na.nii.gz,2\na.mat,3\n")
    samples = list(
        run(tmp_path / "t.csv", features={"x": {"from": "path", "load": "array"}}).samples("train")
    )
    np.testing.assert_array_equal([sample["x"] for sample in samples], [PIXELS] * 4)
    [sample] = run(tmp_path / "a.nii.gz", explode="file").samples("train")
    np.testing.assert_array_equal(sample["data"], PIXELS)
