import io
import pickle
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from shardwright import ShardwrightError, open_dataset
from shardwright.example.schema import Feature, Label, Missing
from tests.shardwright.reader.datasets import write, write_numbered

RNG = np.random.default_rng(0)


def each_reader(dataset, split, name, **options):
    copy = pickle.loads(pickle.dumps(dataset.random_access(split, **options)))
    readers = dataset.samples(split, **options), copy, dataset.to_tf(split, **options).as_numpy_iterator()
    return [[sample[name] for sample in reader] for reader in readers]


def image_file(shape, kind, mode="RGB", orientation=1):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RNG.integers(256, size=(*shape, 3), dtype=np.uint8)).convert(mode).save(
        file, kind, exif=exif
    )
    return file.getvalue()


def by_pillow(file, size=None):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    return np.asarray(image.resize(size[::-1], Image.BILINEAR) if size else image)


FILES = [
    image_file((6, 9), "jpeg", orientation=6),
    image_file((7, 5), "jpeg", "CMYK"),
    *(image_file((4, 8), "png", mode) for mode in ("RGBA", "L", "P", "1")),
    image_file((3, 3), "bmp"),
]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    features = [Feature("photo", "bytes", (), "list"), Feature("digest", "bytes", (), "list")]
    samples = [{"photo": file, "digest": b"\xff\x01"} for file in FILES]
    write(root, features, {"train": samples, "test": samples[:1]})
    return open_dataset(root)


@pytest.mark.parametrize("size", [None, (5, 4)])
def test_all_readers_give_pillows_pixels(photos, size):
    for images in each_reader(photos, "train", "photo", decode_images=size or True):
        for image, file in zip(images, FILES, strict=True):
            np.testing.assert_array_equal(image, by_pillow(file, size), strict=True)
    assert next(photos.samples("train", decode_images=True))["digest"] == b"\xff\x01"


def test_a_batch_of_images_is_padded_with_zeros_also_when_normalised(photos):
    pixels = np.concatenate([by_pillow(file).reshape(-1, 3) for file in FILES])
    batches = photos.to_tf("train", batch_size=7, decode_images=True, normalise=["photo"])
    [batch] = batches.as_numpy_iterator()
    assert batch["photo"].shape == (7, 9, 8, 3) and batch["photo/shape"][0].tolist() == [9, 6, 3]
    expected = (by_pillow(FILES[0]) - pixels.mean(0)) / pixels.std(0)
    np.testing.assert_allclose(batch["photo"][0], np.pad(expected, [(0, 0), (0, 2), (0, 0)]), atol=1e-5)


def test_lists_of_images_missing_images_and_16_bits(tmp_path):
    deep = io.BytesIO()
    Image.fromarray(np.full((2, 2), 0x8001, np.uint16)).save(deep, "png")
    features = [Feature("frames", "bytes", (None,), "list"), Feature("still", "bytes", (), "list", True)]
    write(
        tmp_path,
        features,
        {"train": [{"frames": FILES[:2]}, {"frames": FILES[:1], "still": deep.getvalue()}]},
    )
    [batch] = open_dataset(tmp_path).to_tf("train", batch_size=2, decode_images=(2, 2)).as_numpy_iterator()
    assert batch["still"].reshape(2, -1).tolist() == [[0] * 12, [0x8001] * 12]
    assert batch["frames/shape"].tolist() == [[2, 2, 2, 3], [1, 2, 2, 3]] and not batch["frames"][1, 1].any()
    np.testing.assert_array_equal(batch["frames"][0, 1], by_pillow(FILES[1], (2, 2)))


@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize(("axis", "dtype"), [(None, "float64"), (0, "uint8")])
def test_normalising_goes_by_the_training_splits_channels(tmp_path, measured, axis, dtype):
    x = (RNG.integers(200, size=(12, 3, 4, 2)) + (1e9 if dtype == "float64" else 0)).astype(dtype)
    x[:9, 0] = x[:9, ..., 0] = x[0, 0, 0, 0]  # A constant channel, along either axis.
    samples = [{"x": value} for value in x]
    features = [Feature("x", dtype, (3, 4, 2), "raw", channel_axis=axis)]
    write(tmp_path, features, {"test": samples[9:], "train": samples[:9]}, measured=measured)
    over = {"axis": (0, 1, 2) if axis is None else (0, 2, 3), "keepdims": True}
    deviation = x[:9].std(**over)
    expected = ((x[9:] - x[:9].mean(**over)) / np.where(deviation, deviation, 1)).astype(np.float32)
    for values in each_reader(open_dataset(tmp_path), "test", "x", normalise=["x"]):
        found = np.stack(values)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_fold_is_normalised_by_its_own_training_split(run, tmp_path):
    np.savez(tmp_path / "a.npz", x=RNG.random(30), y=np.arange(30) % 2)
    fold = run([tmp_path / "a.npz"], splits={"folds": 3}, weights={"label": "y"}).fold(1)
    train, held = (np.array([s["x"] for s in fold.samples(split)]) for split in ("train", "validation"))
    for values in each_reader(fold, "validation", "x", normalise=["x"]):
        np.testing.assert_allclose(values, (held - train.mean()) / train.std(), atol=1e-6)


@pytest.mark.parametrize("tiles", [[None, 4, 4], [4, 4]])
def test_statistics_that_are_read_leave_out_the_padding_of_tiles(run, tmp_path, tiles):
    image = RNG.integers(1, 99, size=(3, 6, 7))
    stored = image if None in tiles else np.moveaxis(image, 0, -1)
    np.savez(tmp_path / "a.npz", image=stored, mask=image[0] % 2)
    dataset = run([tmp_path / "a.npz"], explode={"tiles": tiles, "edge": "pad"}, weights={"label": "mask"})
    found = dataset.statistics("train")["image"]
    assert (found.count, found.missing, found.min) == (image.size, 0, image.min())
    np.testing.assert_allclose([channel.std for channel in found.channels], image.std(axis=(1, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode_images": 224}, "Give True, or"),
        ({"decode_images": (0, 4)}, "Give True, or"),
        ({"normalise": ["photo"]}, "give decode_images too"),
        ({"normalise": ["phot"]}, "cannot normalise 'phot'"),
        ({"normalise": True}, "names of features"),
    ],
)
def test_wrong_arguments_are_named(photos, options, message):
    with pytest.raises(ShardwrightError, match=message):
        photos.samples("train", **options)


def test_inputs_leave_out_where_a_sample_is_from_and_a_split_may_lack_the_label(tmp_path):
    features = [
        Feature("x", "int8", (), "list"),
        Feature("case", "string", (), "list", is_input=False),
        Feature("y", "int8", (), "list", optional=True),
    ]
    splits = {"train": [{"x": 5, "case": "a", "y": 1}], "test": [{"x": 6, "case": "b"}]}
    write(tmp_path, features, splits, label=Label("y"), counts={"train": {1: 1}})
    dataset = open_dataset(tmp_path)
    assert list(dataset.to_tf("train", supervised=True).as_numpy_iterator()) == [(5, 1, 1.0)]
    assert set(dataset.to_tf("train", supervised=True, features=["x", "case"]).element_spec[0]) == {
        "x",
        "case",
    }
    for read, argument in [("to_tf", "supervised"), ("samples", "weights"), ("random_access", "weights")]:
        with pytest.raises(
            ShardwrightError, match=f"'test' lacks the label 'y'. Read it without `{argument}`"
        ):
            getattr(dataset, read)(["train", "test"], **{argument: True})


def test_a_split_may_lack_the_target(tmp_path):
    features = [Feature("x", "int8", (), "list"), Feature("t", "int8", (), "list", optional=True)]
    write(tmp_path, features, {"train": [{"x": 5, "t": 0}], "test": [{"x": 6}]}, recipe={"target": "t"})
    assert list(open_dataset(tmp_path).to_tf("train", supervised=True).as_numpy_iterator()) == [(5, 0)]
    with pytest.raises(ShardwrightError, match="'test' lacks the target 't'"):
        open_dataset(tmp_path).to_tf("test", supervised=True)


def saved(array, kind):
    file = io.BytesIO()
    if kind == "tiff":
        tifffile.imwrite(file, array)
    else:
        file.write(getattr(imagecodecs, f"{kind}_encode")(array))
    return file.getvalue()


def with_images(root, *files):
    write(root, [Feature("image", "bytes", (), "list")], {"train": [{"image": file} for file in files]})
    return open_dataset(root)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (RNG.random((4, 6), np.float32), "tiff"),
        (RNG.integers(-(2**31), 2**31, (4, 6), np.int32), "tiff"),
        (RNG.integers(-999, 999, (4, 6), np.int16), "tiff"),
        (RNG.integers(4096, size=(4, 6), dtype=np.uint16), "png"),
    ],
)
def test_a_deep_image_keeps_its_values(tmp_path, values, kind):
    dataset = with_images(tmp_path, saved(values, kind), saved(np.full_like(values, 777), kind))
    for image, _ in each_reader(dataset, "train", "image", decode_images=True):
        np.testing.assert_array_equal(image, np.stack([values] * 3, axis=-1), strict=True)
    resized = dataset.batches("train", decode_images=(2, 3))[0]["image"]
    np.testing.assert_array_equal(resized[1], np.full((2, 3, 3), 777, values.dtype), strict=True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([saved(np.full((4, 4, 3), 3484, np.uint16), "png")], "uint16 values"),
        ([saved(np.full((4, 4, 3), 3484, np.uint16), "tiff")], "uint16 values"),
        ([saved(np.full((4, 4), 2**31 + 5, np.uint32), "tiff")], "uint32 values"),
        ([saved(np.full((4, 4), 0.1), "tiff")], "load: array"),
        ([b"P5 1 1 4095 \x03\xe8"], "0 to 4095 values"),
        ([FILES[2], saved(np.full((4, 4), 1000, np.uint16), "png")], "of uint8 and of uint16"),
    ],
)
def test_an_image_that_would_lose_depth_is_refused(tmp_path, files, message):
    with pytest.raises(ShardwrightError, match=message):
        list(with_images(tmp_path, *files).samples("train", decode_images=True))


def test_masks_follow_their_image_by_nearest_neighbour(tmp_path):
    masks = [RNG.choice(np.uint8([0, 7, 200]), shape) for shape in ((9, 6), (15, 10))]
    features = [Feature(name, "bytes", (), "list") for name in ("photo", "outline")]
    features += [Feature("y", "uint8", (None, None), "raw"), Feature("table", "uint8", (8, 8), "raw")]
    samples = [
        {"photo": image_file(m.shape, "jpeg"), "outline": saved(m, "png"), "y": m, "table": np.eye(8)}
        for m in masks
    ]
    write(tmp_path, features, {"train": samples}, label=Label("y", "count"), counts={"train": {7: 5}})
    [(x, y, weight)] = open_dataset(tmp_path).batches("train", supervised=True, decode_images=(3, 2))
    expected = np.stack([Image.fromarray(mask).resize((2, 3), Image.NEAREST) for mask in masks])
    np.testing.assert_array_equal(y, expected, strict=True)
    np.testing.assert_array_equal(x["outline"][..., 0], expected)
    np.testing.assert_array_equal(weight, np.where(expected == 7, 5, 1))
    np.testing.assert_array_equal(x["photo"][0], by_pillow(samples[0]["photo"], (3, 2)))
    assert x["table"].shape == (2, 8, 8)


@pytest.mark.parametrize("measured", [False, True])
def test_what_is_missing_is_in_no_statistic_and_0_when_normalised(tmp_path, measured):
    features = [
        Feature("height", "int16", (2,), "raw", channel_count=1, missing=Missing((-9999,))),
        Feature("age", "float32", (), "list", optional=True),
    ]
    rows = [{"height": [290, -9999], "age": 10}, {"height": [-9999, 310]}]
    rows += [{"height": [-9999, -9999], "age": age} for age in (np.nan, 30)]
    write(tmp_path, features, {"train": rows}, measured=measured)
    dataset = open_dataset(tmp_path)
    for read in (dataset.batches, dataset.to_tf):
        [batch] = read("train", batch_size=4, normalise=["height", "age"])
        np.testing.assert_array_equal(batch["height"], [[-1, 0], [0, 1], [0, 0], [0, 0]])
        np.testing.assert_array_equal(batch["age"], [-1, 0, 0, 1])


def test_the_padding_of_labelled_tiles_is_0_when_normalised(run, tmp_path):
    image = RNG.uniform(1, 99, size=(6, 6))
    np.savez(tmp_path / "a.npz", image=image, mask=image > 50)
    dataset = run([tmp_path / "a.npz"], explode={"tiles": [4, 4], "edge": "pad"}, weights={"label": "mask"})
    corner = dataset.batches("train", normalise=["image"])[0]["image"][3]
    assert corner[:2, :2].all() and not corner[2:].any() and not corner[:, 2:].any()


def test_statistics_are_refused_where_unmarked_padding_would_count(tmp_path):
    recipe = {"explode": {"tiles": [2], "edge": "pad"}}
    for name, last in (("whole", [3, 6]), ("padded", [3, 0])):
        tiles = {"train": [{"x": [1, 2]}, {"x": last}]}
        write(tmp_path / name, [Feature("x", "int8", (2,), "raw")], tiles, recipe=recipe)
    assert open_dataset(tmp_path / "whole").statistics("train")["x"].mean == 3
    with pytest.raises(ShardwrightError, match="would count the padding"):
        open_dataset(tmp_path / "padded").statistics("train")


def test_pillow_is_imported_only_for_images(tmp_path):
    write_numbered(tmp_path)
    code = f"list(shardwright.open_dataset({str(tmp_path)!r}).samples('train', normalise=['n']))"
    subprocess.run(
        [sys.executable, "-c", f"import sys, shardwright; {code}; assert 'PIL' not in sys.modules"],
        check=True,
    )


@pytest.mark.parametrize("tiles", [[4, 4], [None, 4, 4]])
def test_the_padding_is_0_also_in_a_split_without_masks(run, tmp_path, tiles):
    image = RNG.uniform(1, 99, size=(3, 6, 5))
    stored = image if None in tiles else np.moveaxis(image, 0, -1)
    np.savez(tmp_path / "train.npz", image=stored, mask=image[0] > 50)
    np.savez(tmp_path / "test.npz", image=stored + 1)
    dataset = run(
        [f"{tmp_path}/{{split}}.npz"], explode={"tiles": tiles, "edge": "pad"}, weights={"label": "mask"}
    )
    for split in ("train", "test"):
        raw, normalised = (dataset.batches(split, normalise=names)[0]["image"] for names in ([], ["image"]))
        np.testing.assert_array_equal(normalised == 0, raw == 0)
