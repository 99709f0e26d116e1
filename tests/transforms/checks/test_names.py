import pytest

from transforms.checks.names import (
    by_split,
    class_patterns,
    group_pattern,
    partner_patterns,
    split_pattern,
)


def each(*forms, values=(0, 1, 2, 10)):
    return sorted({form.format(value) for form in forms for value in values})


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["images.npy", "masks.npy"], {"image": "images.npy", "mask": "masks.npy"}),
        (
            each("X_{}.npy", "y_{}.npy", values=["train", "test"]),
            {"x": "X_{split}.npy", "y": "y_{split}.npy"},
        ),
        (each("X{}.npy", "y{}.npy", values=["train", "test"]), {"x": "X{split}.npy", "y": "y{split}.npy"}),
        (
            each("imagesTr/liver_{}_0000.nii.gz", "labelsTr/liver_{}.nii.gz"),
            {"image": "imagesTr/{case}_0000.nii.gz", "label": "labelsTr/{case}.nii.gz"},
        ),
        (each("{}.png", "{}_mask.png"), {"image": "{case}.png", "mask": "{case}_mask.png"}),
        (each("img{}.tif", "mask{}.tif"), {"img": "img{case}.tif", "mask": "mask{case}.tif"}),
        (
            each("p{0}/p{0}_t1.nii", "p{0}/p{0}_t2.nii", "p{0}/p{0}_seg.nii"),
            {"t1": "{case}/{case}_t1.nii", "t2": "{case}/{case}_t2.nii", "seg": "{case}/{case}_seg.nii"},
        ),
        (
            each("train/images/{}.jpg", "train/masks/{}.png", "val/images/v{}.jpg", "val/masks/v{}.png"),
            {"image": "{split}/images/{case}.jpg", "mask": "{split}/masks/{case}.png"},
        ),
        (
            each("images/c{}.png", "masks/c{}.png", values=range(3000)),
            {"image": "images/{case}.png", "mask": "masks/{case}.png"},
        ),
        (["signal.npy", "background.npy"], {}),
        (each("cat_{}.npy", "dog_{}.npy"), {}),
        (each("with_mask/{}.jpg", "without_mask/{}.jpg"), {}),
        (each("{}/1.png", "{}/2.png", values="abcdefghxyz"), {}),
        ([*each("run{}.h5", values=range(9)), "labels.h5"], {}),
    ],
)
def test_partners(paths, expected):
    assert partner_patterns(paths) == expected


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["test.csv", "train.csv"], ("{split}.csv", ["test", "train"])),
        ([*each("data_batch_{}"), "test_batch"], ("{split}_batch*", ["data", "test"])),
        (each("a_b{}_TRAIN.txt", "c{}_TEST.txt"), ("*_{split}.txt", ["TEST", "TRAIN"])),
        (["test/a.npy", "train/x/b.npy"], ("{split}/**", ["test", "train"])),
        (each("train{}.h5", "val{}.h5"), ("{split}*.h5", ["train", "val"])),
        ([*each("run{}.h5"), "test.h5"], None),
        (["contest.csv", "trainer.csv"], None),
        (each("train_{}.h5"), None),
    ],
)
def test_splits(paths, expected):
    assert split_pattern(by_split(paths)) == expected


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (each("train/cat/{}.jpg", "test/dog/{}.png"), ["{split}/{label}/*"]),
        (each("qcd_{}.h5", "w_jets_{}.h5"), ["{label}_*.h5"]),
        (each("cat.{}.jpg", "dog.{}.png"), ["{label}.*.jpg", "{label}.*.png"]),
        (each("cat{:02}.npy", "dog{:02}.npy"), ["{label}[0-9][0-9].npy"]),
        (each("run{}/events.h5"), []),
        (each("part-{}.parquet"), []),
        (each("site=a/{}.parquet", "site=b/{}.parquet"), []),
    ],
)
def test_classes(paths, expected):
    assert class_patterns(paths, "label", files_are_samples=False) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([*each("data/demo_{}/obs/x", "data/demo_{}/act"), "mask/train"], "data/{demo}"),
        ([*each("ep{}/x"), "meta/scale"], "ep{ep}"),
        (each("train/{}/x", "test/{}/x"), "{split}/{group}"),
        (each("run_{}/run"), "{run_id}"),
        (["train/x", "test/x"], None),
        (["a/x", "b/y", "z"], None),
    ],
)
def test_groups(names, expected):
    found = group_pattern(names)
    assert (found and found.pattern) == expected
