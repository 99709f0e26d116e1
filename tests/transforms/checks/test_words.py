"""Splits, partners and strays under the names that people give them."""

import pytest

from tests.transforms.checks.readings import converted, noise, save_pictures, sizes, stop, total
from tests.transforms.checks.test_variants import save_tables
from tests.transforms.read.trees import save


@pytest.mark.parametrize(
    "names",
    ["trainset/a testset/a", "TrainData TestData", "traindata testdata", "MnistTrain MnistTest", "trn tst"],
)
def test_splits_in_joined_and_short_words(job, names):
    save_tables(job, *(f"{name}.csv" for name in names.split()))
    assert [list(sizes(each).values()) for each in stop(job)[1]] == [[2, 2], [4]]


def test_splits_below_folders_with_a_split_word(job):
    save_tables(job, "dev1/train.csv", "dev1/test.csv", "dev2/train.csv", "dev2/test.csv")
    assert "named like splits" in stop(job)[0]


@pytest.mark.parametrize("names", ["img lbl", "a_img a_msk", "lowres highres", "noisy denoised"])
def test_partners_in_short_words(job, names):
    for n, name in enumerate(names.split()):
        save(job.raw / f"{name}.npy", noise((5, 4, 4), n))
    assert [total(each) for each in stop(job)[1]] == [5, 10]


def test_a_table_accounts_for_the_pictures_that_it_names(job):
    names = [f"images/{kind}/{n}.png" for kind in ("cat", "goat") for n in range(3)]
    save_pictures(job.raw, *names)
    job.add_text("data.csv", "uri,label\n" + "".join(f"{name},1\n" for name in names))
    assert total(converted(job)) == 6
