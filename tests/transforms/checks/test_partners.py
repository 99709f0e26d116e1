"""Partner files that could be joined, and would make a wrong dataset."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray
from PIL import Image

from tests.transforms.checks.readings import converted, noise, save_pictures, stop, total
from tests.transforms.read.trees import rows, save

TABLES = {"files": {"x": "raw/x.csv", "y": "raw/y.*"}}
PAIRS = {"files": {"image": "raw/{case}_x.*", "mask": "raw/{case}_y.*"}}
MASK = {"label": "mask"}
IDS = np.arange(20)


def save_tables(job, ours, theirs, suffix="csv"):
    pd.DataFrame(ours).assign(a=0.5).to_csv(job.raw / "x.csv", index=False)
    getattr(pd.DataFrame(theirs).assign(y=1), f"to_{suffix}")(job.raw / f"y.{suffix}", index=False)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("ours", "theirs", "cells"),
    [
        ({"id": np.delete(IDS, 3)}, {"id": np.delete(IDS, 17)}, ("3", "4")),
        ({"id": np.arange(1500)}, {"id": [*range(1498), 1499, 1498]}, ("1499", "1498")),
        ({"id": IDS}, {"ID": IDS[::-1]}, ("19", "0")),
        ({"id": IDS}, {"sample_id": IDS[::-1]}, ("19", "0")),
        ({"id": IDS}, {"id": IDS + 100}, ("100", "0")),
        ({"subject_id": [1, 1, 2]}, {"subject_id": [1, 2, 2]}, ("2", "1")),
        ({"patient": list("abcde")}, {"Patient": list("abdef")}, ("d", "c")),
    ],
)
def test_tables_whose_ids_differ(job, ours, theirs, cells, suffix):
    save_tables(job, ours, theirs, suffix)
    error, (by_position,) = stop(job, source=TABLES)
    assert f"is '{cells[0]}', and 'x/" in error and f"x.csv is '{cells[1]}'" in error
    assert total(by_position) == len(*ours.values())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"id": IDS}, {"id": IDS}),
        ({"id": IDS}, {"id": IDS.astype(float)}),
        ({"id": ["007", "008"]}, {"ID": [7, 8]}),
        ({"user_id": [1, 2, 3]}, {"item_id": [7, 8, 9]}),
        ({"n": [1, 2, 3], "on": [0, 1, 1]}, {"n": [3, 4, 5], "on": [1, 1, 0]}),
    ],
)
def test_equal_ids_and_other_measurements_raise_no_doubt(job, ours, theirs):
    save_tables(job, ours, theirs, "parquet")
    assert total(converted(job, source=TABLES)) == len(next(iter(ours.values())))


@pytest.mark.parametrize("recipe", [{"weights": MASK}, {}])
@pytest.mark.parametrize("shape", [(10, 15), (30, 20)])
def test_a_mask_of_another_size(job, shape, recipe):
    save_pictures(job.raw, "a_x.jpg", shape=(20, 30, 3))
    save_pictures(job.raw, "a_y.png", shape=shape)
    error, (as_it_is,) = stop(job, source=PAIRS, **recipe)
    assert "is {} x {}, and".format(*shape) in error and total(as_it_is) == 1


def test_masks_of_another_size_in_rows(job):
    save(job.raw / "a_x.npy", noise((5, 8, 6, 3)))
    save(job.raw / "a_y.npy", noise((5, 6, 8)))
    assert "is 6 x 8, and" in stop(job, source=PAIRS, weights=MASK)[0]
    source = {"files": dict(zip("xy", PAIRS["files"].values(), strict=True))}
    assert "is 6 x 8, and" in stop(job, source=source, weights={"label": "y"})[0]
    save(job.raw / "a_y.npy", noise((5, 8, 2)))
    assert total(converted(job, source=source, weights={"label": "y"})) == 5


@pytest.mark.parametrize(("orientation", "shape"), [(6, (20, 30)), (6, (30, 20)), (3, (20, 30))])
def test_a_mask_beside_a_picture_with_an_exif_rotation(job, orientation, shape):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save_pictures(job.raw, "a_x.jpg", shape=(20, 30, 3), exif=exif)
    save_pictures(job.raw, "a_y.png", shape=shape)
    assert f"EXIF orientation {orientation}" in stop(job, source=PAIRS, weights=MASK)[0]


def test_an_input_and_its_target_may_differ_in_size(job):
    for name, side in {"a_x": 2, "a_y": 4}.items():
        affine = np.diag([4 / side] * 3 + [1])
        nibabel.save(nibabel.Nifti1Image(noise((side,) * 3), affine), job.raw / f"{name}.nii")
    files = {"low": "raw/{case}_x.nii", "high": "raw/{case}_y.nii"}
    assert total(converted(job, source={"files": files}, target="high")) == 1


@pytest.mark.parametrize("recipe", [{}, {"explode": {"tiles": [2, 2, 2]}}])
def test_a_mask_whose_affine_is_flipped(job, recipe):
    for name, sign in {"a_x": 1, "a_y": -1}.items():
        nibabel.save(nibabel.Nifti1Image(noise((2, 4, 6)), np.diag([sign, 1, 1, 1])), job.raw / f"{name}.nii")
    error, (as_it_is,) = stop(job, source=PAIRS, weights=MASK, **recipe)
    assert "affine" in error and total(as_it_is) == (6 if recipe else 1)


def test_geotiffs_with_other_tie_points(job):
    for name, east in {"a_x": 0, "a_y": 20}.items():
        tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, east, 0, 0))]
        tifffile.imwrite(job.raw / f"{name}.tif", noise((5, 6)), extratags=tags)
    assert "affine" in stop(job, source=PAIRS, weights=MASK)[0]


@pytest.mark.parametrize(
    "change", [lambda data: data.transpose("time", "lon", "lat"), lambda data: data.isel(lat=[2, 1, 0])]
)
def test_netcdf_partners_whose_axes_disagree(job, change):
    data = xarray.Dataset({"v": (("time", "lat", "lon"), noise((2, 3, 3)))}, {"lat": [10.0, 20, 30]})
    data.to_netcdf(job.raw / "u.nc")
    change(data).to_netcdf(job.raw / "v.nc")
    error, (as_it_is,) = stop(job, source={"files": {"u": "raw/u.nc", "v": "raw/v.nc"}})
    assert "lat" in error and total(as_it_is) == 2


def test_a_caption_is_text(job):
    save_pictures(job.raw, "im0.jpg")
    job.add_text("im0.txt", "a cat on a mat")
    files = {"image": "raw/{id}.jpg", "caption": "raw/{id}.txt"}
    assert rows(converted(job, source={"files": files}), "caption") == [("a cat on a mat",)]
