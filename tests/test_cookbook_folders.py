"""Runs the cookbook's jobs on joins and archives, and judges their samples with pydicom, json and tarfile."""

import csv
import json
import tarfile

import pydicom

from tests.helpers import values
from tests.test_cookbook_formats import cooked


def test_ct_series(tmp_path):
    dataset, expected = cooked("ct_series", tmp_path), []
    for row in csv.DictReader((tmp_path / "clinical.csv").read_text().splitlines()):
        slices = map(pydicom.dcmread, (tmp_path / "scans" / row["patient"]).iterdir())
        slices = sorted(slices, key=lambda each: each.ImagePositionPatient[2])
        volume = [pydicom.pixels.apply_rescale(each.pixel_array, each).tolist() for each in slices]
        expected.append((volume, int(row["age"]), row["outcome"]))
    assert (
        list(zip(*(values(dataset, name) for name in ("image", "age", "outcome")), strict=True)) == expected
    )
    assert not any(b"Patient^" in path.read_bytes() for path in tmp_path.glob("out/**/*.*"))


def test_coco_boxes(tmp_path):
    dataset = cooked("coco_boxes", tmp_path)
    for split in ("train", "val"):
        coco = json.loads((tmp_path / f"annotations/instances_{split}.json").read_text())
        for image, sample in zip(coco["images"], dataset.samples(split), strict=True):
            own = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
            assert sample["image"] == (tmp_path / split / image["file_name"]).read_bytes()
            assert sample["boxes"].shape == (len(own), 4)
            assert sample["boxes"].tolist() == [each["bbox"] for each in own]
            assert sample["kinds"].tolist() == [each["category_id"] for each in own]


def test_webdataset(tmp_path):
    dataset = cooked("webdataset", tmp_path)
    for split in ("train", "val"):
        members = []
        for path in sorted(tmp_path.glob(f"shards/{split}-*.tar")):
            with tarfile.open(path) as tar:
                members += [tar.extractfile(member).read() for member in tar]
        assert values(dataset, "image", split) == members[::2] != []
        assert values(dataset, "label", split) == list(map(int, members[1::2]))
