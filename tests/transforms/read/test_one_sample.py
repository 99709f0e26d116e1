"""Images and volumes, of which each file is one sample unless the recipe says otherwise."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from shardwright import open_dataset
from tests.transforms.read.trees import rows, save, touch


def picture(path, shape, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 3, shape, np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def test_an_image_folder_with_mixed_sizes_strays_and_a_broken_file(job):
    names = ["test/cat/c.jpg", "train/cat/a.jpg", "train/dog/b.png"]
    for size, name in enumerate(names, 4):
        picture(job.raw / name, (size, 5, 3))
    touch(job.raw, "train/cat/notes.txt", "train/dog/.DS_Store", "train/dog/broken.jpg")
    summary = job.run("--label=label", "--skip-bad=1", inputs=[job.raw / "{split}/{label}/*"])
    assert list(summary["skipped"]) == [str(job.raw / "train/dog/broken.jpg")]
    stored = [(sample["label"], sample["image"]) for sample in open_dataset(job.out).samples("train")]
    assert stored == [(name.split("/")[1], (job.raw / name).read_bytes()) for name in names[1:]]


def test_a_mask_that_is_the_label_becomes_an_array_and_its_image_stays_bytes(run, tmp_path):
    masks = []
    for size, name in enumerate("ab", 2):
        picture(tmp_path / f"{name}.jpg", (size, 3, 3))
        masks.append(picture(tmp_path / f"{name}_mask.png", (size, 3), size).tolist())
    files = {"image": tmp_path / "{id}.jpg", "mask": tmp_path / "{id}_mask.png"}
    dataset = run(None, source={"files": files}, weights={"label": "mask"})
    assert rows(dataset, "mask") == [(mask,) for mask in masks]
    assert next(iter(dataset.samples("train")))["image"] == (tmp_path / "a.jpg").read_bytes()


@pytest.mark.parametrize(
    ("recipe", "samples"),
    [
        ({"features": {"image": {"dtype": "float32"}}}, lambda pixels: [pixels]),
        ({"explode": {"tiles": [1, 2]}}, lambda pixels: [pixels[:1], pixels[1:]]),
        ({"explode": "rows"}, list),
    ],
)
def test_an_image_becomes_an_array_where_it_is_cast_or_cut(run, tmp_path, recipe, samples):
    pixels = picture(tmp_path / "a.png", (2, 2, 3))
    assert rows(run(tmp_path / "a.png", **recipe), "image") == [(s.tolist(),) for s in samples(pixels)]


def test_a_partner_of_an_image_is_one_sample_too(run, tmp_path):
    volume = np.arange(6, dtype=np.uint16).reshape(2, 3)
    tifffile.imwrite(tmp_path / "a.tif", volume)
    save(tmp_path / "a.npy", [[1, 2]] * 3)
    dataset = run(None, source={"files": {"x": tmp_path / "{id}.tif", "boxes": tmp_path / "{id}.npy"}})
    assert rows(dataset, "x", "boxes") == [(volume.tolist(), [[1, 2]] * 3)]


def test_volumes_and_their_masks_in_tiles(run, tmp_path):
    volume = np.arange(16, dtype=np.int16).reshape(4, 2, 2)
    for name, array in {"imagesTr/c_1_0000.nii.gz": volume, "labelsTr/c_1.nii.gz": volume % 2}.items():
        (tmp_path / name).parent.mkdir()
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), tmp_path / name)
    files = {"image": tmp_path / "imagesTr/{case}_0000.nii.gz", "mask": tmp_path / "labelsTr/{case}.nii.gz"}
    dataset = run(None, source={"files": files}, explode={"tiles": [2, 2, 2]}, weights={"label": "mask"})
    expected = [("c_1", tile.tolist(), (tile % 2).tolist()) for tile in (volume[:2], volume[2:])]
    assert rows(dataset, "case", "image", "mask") == expected
